"""Verifies a module, and says where it breaks a rule."""

from xdsl.ir import Operation
from xdsl.utils.exceptions import DiagnosticException

from ..errors import Error
from .locations import Located, describe


class Invalid(Error):
    """IR that does not verify."""


def verify(module: Operation, preface: str = "") -> None:
    for op in module.walk(region_first=True):
        try:
            op.verify(verify_nested_ops=False)
            for block in (block for region in op.regions for block in region.blocks):
                if not block.first_op:
                    block.verify()
        except DiagnosticException as error:
            where = describe(error.op if isinstance(error, Located) else op)
            raise Invalid(f"{where}: {preface}{error}") from None
