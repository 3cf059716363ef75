"""Functions that take the fields of a dataclass of options as their keywords."""

import difflib
import inspect
from collections.abc import Callable, Collection
from functools import wraps
from inspect import Parameter
from typing import ParamSpec, TypeVar

from tunery.support.declarations import option_fields, with_option_docs
from tunery.support.value_types import Group

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def keywords_of(options_class: type) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Decorate a function whose `**options` are the fields of `options_class`.

    `inspect.signature` and `help()` then show each field as a parameter, and a misspelt keyword raises a TypeError
    that suggests the right one. Type checkers need `**options: Unpack[...]` as well.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = _with_fields(inspect.signature(function), options_class)
        known = [name for name, parameter in signature.parameters.items() if parameter.kind != Parameter.VAR_POSITIONAL]

        @wraps(function)
        def checking_keywords(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            for keyword in keywords:
                if keyword not in known:
                    hint = _hint(keyword, known, options_class)
                    raise TypeError(f"{function.__name__}() got an unexpected keyword argument {keyword!r}{hint}")
            return function(*arguments, **keywords)

        vars(checking_keywords)["__signature__"] = signature
        checking_keywords.__doc__ = with_option_docs(function.__doc__, options_class)
        return checking_keywords

    return decorate


def _with_fields(signature: inspect.Signature, options_class: type) -> inspect.Signature:
    """The signature with a parameter for each field in place of `**options`."""
    parameters = [parameter for parameter in signature.parameters.values() if parameter.kind != Parameter.VAR_KEYWORD]
    for field in option_fields(options_class):
        keyword = Parameter(field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=field.annotation)
        parameters.append(keyword)
    return signature.replace(parameters=parameters)


def _hint(keyword: str, known: Collection[str], options_class: type) -> str:
    for field in option_fields(options_class):
        if isinstance(field.option.value_type, Group):
            group = field.option.value_type.options_class
            if any(inner.name == keyword for inner in option_fields(group)):
                return f"; did you mean {field.name}={group.__name__}({keyword}=...)?"
    nearest = difflib.get_close_matches(keyword, known, n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
