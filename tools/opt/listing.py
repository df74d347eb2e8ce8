"""What `--list-passes` prints."""

import inspect

from xdsl.passes import ModulePass, get_pass_option_infos
from xdsl.universe import XDSL_UNIVERSE, Universe

from ...compiler.pipelines import PIPELINES, POINTS, all_passes, inserted


def describe_passes() -> str:
    lines = ["Pipelines:"]
    for name, steps in PIPELINES.items():
        lines += [f"  {name}", f"      {','.join(str(step.spec()) for step in steps())}"]
    lines += ["", "Points at which plug-ins insert passes:"]
    for point, stage in POINTS.items():
        names = "".join(f"\n      runs {kind.name}" for kind in inserted(point))
        lines += [f"  {point}", f"      {stage}{names}"]
    lines += ["", "Passes (those of xdsl-opt work too):", *map(_describe, all_passes())]
    installed = Universe.get_multiverse().all_passes
    added = [load() for name, load in installed.items() if name not in XDSL_UNIVERSE.all_passes]
    if added := dict.fromkeys([*added, *(kind for point in POINTS for kind in inserted(point))]):
        lines += ["", "Passes of plug-ins:", *map(_describe, added)]
    return "\n".join(lines)


def _describe(kind: type[ModulePass]) -> str:
    options = " ".join(
        f"{option.name.replace('_', '-')}={option.default_value or option.expected_type}"
        for option in get_pass_option_infos(kind)
    )
    summary = (inspect.getdoc(kind) or "").partition("\n\n")[0].replace("\n", " ")
    return f"  {kind.name}{f'{{{options}}}' if options else ''}\n      {summary}"
