"""A config of `triton.autotune`, as the keywords of a launch and as a candidate's `params`."""

import ast
from collections.abc import Mapping
from typing import Any

from tunery.errors import InputError

Config = Mapping[str, Any]
"""As `triton.Config.all_kwargs` gives it."""

# The fields of `triton.Config` beside `kwargs`.
FIELDS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "ir_override")
AMD_OPTIONS = ("waves_per_eu", "matrix_instr_nonkdim", "kpack", "schedule_hint")
# Those that a config may lack come last, since the guided search tells parameters apart by their place.
_RANKS = {name: rank for rank, name in enumerate((*FIELDS, *AMD_OPTIONS), 1)}


def params_of(config: Config) -> str:
    """Such as `BLOCK=128,num_warps=4,num_stages=3,num_ctas=1`."""
    names = sorted(config, key=lambda name: _RANKS.get(name, 0))
    return ",".join(f"{name}={config[name]!r}" for name in names)


def config_of(params: str) -> dict[str, Any]:
    try:
        call = ast.parse(f"config({params})", mode="eval").body
        if isinstance(call, ast.Call) and not call.args:
            return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError):
        pass
    raise InputError(f"{params[:80]!r} is not a config of Triton")
