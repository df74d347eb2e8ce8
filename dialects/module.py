"""The attributes that a module carries through every dialect: its target and its manifest."""

import ast
from functools import lru_cache

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.irdl import irdl_attr_definition

from ..errors import Error
from ..targets import BUILT_IN, Target, load_target, validate_target
from .manifest import Manifest
from .records import RecordAttr

TARGET = "npu.target"
MANIFEST = "nn.manifest"


@irdl_attr_definition
class ManifestAttr(RecordAttr[Manifest]):
    name = MANIFEST
    record_type = Manifest


def target_of(module: ModuleOp) -> Target:
    """The module's target: a built-in name, or a whole description. edge32 by default."""
    attribute = module.attributes.get(TARGET, StringAttr("edge32"))
    return _described_by(attribute.data if isinstance(attribute, StringAttr) else "")


@lru_cache(maxsize=64)
def _described_by(text: str) -> Target:
    if text in BUILT_IN:
        return load_target(text)
    try:
        return validate_target(dict(ast.literal_eval(text)), TARGET)
    except (ValueError, TypeError, SyntaxError):
        raise Error(
            f"{TARGET}: expected one of {', '.join(BUILT_IN)}, or a whole description"
        ) from None


def set_target(module: ModuleOp, target: Target) -> None:
    built_in = target.name in BUILT_IN and target == _described_by(target.name)
    module.attributes[TARGET] = StringAttr(target.name if built_in else ascii(target.model_dump()))


def manifest_of(module: ModuleOp) -> Manifest | None:
    """None for hand-written IR that has only segments."""
    attribute = module.attributes.get(MANIFEST)
    return attribute.data if isinstance(attribute, ManifestAttr) else None


def set_manifest(module: ModuleOp, manifest: Manifest) -> None:
    module.attributes[MANIFEST] = ManifestAttr(manifest)


def segments(module: ModuleOp) -> list[func.FuncOp]:
    """The NPU segments of an `nn` or `tile` module."""
    return [op for op in module.ops if isinstance(op, func.FuncOp)]
