"""MkDocs hook: expand each `::: lqspherical.name` from the object that a user's import finds.

Reading the source would not do: a distribution's arguments are those of its `dist`, and a model
hides the module of the same name.
"""

import functools
import inspect
import itertools
import re
import textwrap

import griffe

import lqspherical as lq

PROPERTIES = (property, functools.cached_property)
#: A code span, which is kept, or a caret with its exponent, as in x^q, x^−n and x^(1/q).
CODE_OR_POWER = re.compile(
    r"(`+).*?\1|\^(?:\(((?:[^()]|\([^()]*\))*)\)|([−±-]?(?:\w+|\([^()]*\))))", re.S
)


def on_page_markdown(markdown, **_):
    paths = re.findall(r"^::: (\S+)$", markdown, re.M)
    objects = [getattr(lq, path.removeprefix("lqspherical.")) for path in paths]
    seen = objects + [getattr(x, name) for x in objects for name in getattr(x, "__all__", [])]
    for path, obj in zip(paths, objects, strict=True):
        markdown = markdown.replace(
            f"::: {path}\n", "\n\n".join(_render_entry(path, obj, seen)) + "\n"
        )
    return markdown


def on_page_content(content, **_):
    """On every page, a full name such as `lq.collapse` links to its entry."""
    link = r'<autoref identifier="lqspherical.\1" optional>\g<0></autoref>'
    return re.sub(r"<code>lq\.([\w.]+)</code>(?!</a)", link, content)


def _render_entry(path, obj, seen, *, level=3, call=True):
    """An object, then its members, then the class of its result if that has no entry yet."""
    seen.append(obj)
    name = path.removeprefix("lqspherical.")
    if inspect.ismodule(obj):
        yield f"[](){{#{path}}}\n{_typeset_powers(inspect.getdoc(obj) or '')}"
        for member in obj.__all__:
            if getattr(obj, member) is not getattr(lq, member, None):
                yield from _render_entry(f"{path}.{member}", getattr(obj, member), seen)
        return

    home = f"{obj.__module__}.{obj.__qualname__}" if level == 3 else path
    if home != path:
        yield f"[](){{#{home}}}"  # a cross-reference may name the file that defines it
    yield f"{'#' * level} `{name}` {{#{path}}}"
    signature = _get_signature(obj, method=level > 3) if call else None
    if signature:
        yield _render_call(name.rpartition(".")[2] if level > 3 else f"lq.{name}", signature)
    own = vars(obj).get("__doc__") if inspect.isclass(obj) else inspect.getdoc(obj)
    yield from _render_sections(inspect.cleandoc(own or ""))

    if inspect.isclass(obj):
        for member, value in _list_members(obj):
            yield from _render_entry(f"{path}.{member}", value, seen, level=4)
    elif level == 3:
        result = inspect.signature(obj).return_annotation
        if inspect.isclass(result) and _is_ours(result) and result not in seen:
            yield from _render_entry(f"lqspherical.{result.__name__}", result, seen, call=False)


def _is_ours(cls):
    return cls.__module__.startswith("lqspherical.")


def _list_members(cls):
    """Public methods and properties. Those of a generator or a norm stand once, on their base."""
    shared = cls.__module__.split(".")[1] in ("generators", "norms") and _is_ours(cls.__base__)
    for name in [] if shared or hasattr(cls, "dist") else dir(cls):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        value = getattr(cls, name)
        usable = inspect.isfunction(value) or isinstance(value, PROPERTIES)
        if usable and _is_ours(owner) and not name.startswith("_"):
            yield name, value


def _get_signature(obj, *, method):
    if not callable(obj) or (inspect.isclass(obj) and issubclass(obj, Exception)):
        return None
    parameters = list(inspect.signature(getattr(obj, "dist", obj)).parameters.values())[method:]
    if hasattr(obj, "dist"):
        parameters.insert(0, inspect.Parameter("name", inspect.Parameter.POSITIONAL_OR_KEYWORD))
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


def _render_call(name, signature):
    text = re.sub(r"(?<==)<.*?>(?=[,)])", "...", f"{name}{signature}")
    text = textwrap.fill(text, 80, subsequent_indent="    ")
    return f"```{{.python .signature}}\n{text}\n```"


def _render_sections(docstring):
    for section in griffe.Docstring(docstring).parse("numpy", warnings=False):
        match section.kind.value:
            case "text":
                yield _typeset_powers(section.value)
            case "examples":
                for kind, text in section.value:
                    yield text if kind.value == "text" else f"```pycon\n{text}\n```"
            case "admonition":
                yield f"**{section.title}**\n\n{_typeset_powers(section.value.description)}"
            case title:
                yield f"**{title.capitalize()}**"
                # An entry such as "p, u" comes as two items with one description.
                for text, items in itertools.groupby(section.value, _format_description):
                    text = _typeset_powers(text)
                    names = ", ".join(f"`{x.name}`" for x in items if getattr(x, "name", ""))
                    yield f"{names}\n:   {textwrap.indent(text, '    ').strip()}" if names else text


def _typeset_powers(text):
    def replace(match):
        exponent = match[2] or match[3]
        return f"<sup>{exponent}</sup>" if exponent else match[0]

    return CODE_OR_POWER.sub(replace, text)


def _format_description(item):
    if getattr(item, "name", ""):
        # The type may be the only place that lists the values allowed.
        kind = f"*{item.annotation}.* " if item.annotation else ""
        return kind + item.description
    return ": ".join(map(str, filter(None, [item.annotation, item.description])))
