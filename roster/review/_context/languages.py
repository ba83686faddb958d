"""What the parser calls things, in each language that gathering understands."""

from __future__ import annotations

from typing import Literal, TypeAlias

import attrs

from .._diff.skips import PROSE

#: A ``value`` is a constant, a variable, a field or an export. A ``closure`` only makes its variables local.
Role: TypeAlias = Literal["function", "type", "value", "closure", "import", "comment", "string"]


@attrs.frozen(eq=False)
class Language:
    """Code can use the names of any file in its ``family``. ``roles`` is keyed by the parser's node kinds."""

    grammar: str
    family: str
    roles: dict[str, Role]


def _roles(
    *,
    functions: str,
    types: str,
    values: str,
    imports: str,
    strings: str,
    closures: str = "",
    comments: str = "comment",
) -> dict[str, Role]:
    kinds: dict[Role, str] = {
        "function": functions,
        "type": types,
        "value": values,
        "closure": closures,
        "import": imports,
        "string": strings,
        "comment": comments,
    }
    return {kind: role for role, names in kinds.items() for kind in names.split()}


_PYTHON = _roles(
    functions="function_definition",
    types="class_definition",
    values="assignment type_alias_statement",
    imports="import_statement import_from_statement",
    strings="string_content",
)
_JAVASCRIPT = _roles(
    functions="function_declaration generator_function_declaration method_definition",
    types="class_declaration class",
    values="variable_declarator field_definition pair assignment_expression export_specifier",
    closures="arrow_function function_expression generator_function",
    imports="import_statement",
    strings="string_fragment jsx_text",
)
_TYPESCRIPT = {
    kind: role for kind, role in _JAVASCRIPT.items() if kind not in ("field_definition", "jsx_text")
} | _roles(
    functions="function_signature method_signature abstract_method_signature",
    types="abstract_class_declaration interface_declaration type_alias_declaration enum_declaration",
    values="public_field_definition property_signature enum_assignment",
    imports="",
    strings="",
)
_GO = _roles(
    functions="function_declaration method_declaration method_elem",
    types="type_spec type_alias",
    values="const_spec var_spec field_declaration",
    closures="func_literal",
    imports="import_declaration package_clause",
    strings="interpreted_string_literal_content raw_string_literal_content",
)
_JAVA = _roles(
    functions="method_declaration constructor_declaration annotation_type_element_declaration",
    types="class_declaration interface_declaration enum_declaration record_declaration "
    "annotation_type_declaration",
    values="field_declaration constant_declaration enum_constant",
    imports="import_declaration package_declaration",
    strings="string_fragment multiline_string_fragment",
    comments="line_comment block_comment",
)
_RUST = _roles(
    functions="function_item function_signature_item macro_definition",
    types="struct_item enum_item union_item trait_item type_item impl_item",
    values="const_item static_item field_declaration enum_variant associated_type",
    imports="use_declaration",
    strings="string_content",
    comments="line_comment block_comment",
)
_C = _roles(
    functions="function_definition preproc_function_def",
    types="struct_specifier union_specifier enum_specifier type_definition",
    values="declaration field_declaration enumerator preproc_def",
    imports="preproc_include",
    strings="string_content",
)
_CPP = _C | _roles(
    functions="",
    types="class_specifier alias_declaration",
    values="",
    closures="lambda_expression",
    imports="using_declaration",
    strings="raw_string_content",
)
_CSHARP = _roles(
    functions="method_declaration constructor_declaration delegate_declaration",
    types="class_declaration struct_declaration interface_declaration enum_declaration record_declaration",
    values="variable_declarator enum_member_declaration property_declaration",
    closures="accessor_declaration lambda_expression",
    imports="using_directive",
    strings="string_content string_literal_content verbatim_string_literal",
)
_RUBY = _roles(
    functions="method singleton_method",
    types="class module",
    values="assignment",
    closures="do_block block",
    imports="",  # `require` is a call like any other
    strings="string_content heredoc_content",
)
_PHP = _roles(
    functions="function_definition method_declaration",
    types="class_declaration interface_declaration trait_declaration enum_declaration",
    values="const_element property_element enum_case",
    imports="namespace_use_declaration",
    strings="string_content",
)

_BY_SUFFIX = {
    suffix: language
    for suffixes, language in {
        "py pyi pyw": Language("python", "python", _PYTHON),
        "js mjs cjs jsx": Language("javascript", "javascript", _JAVASCRIPT),
        "ts mts cts": Language("typescript", "javascript", _TYPESCRIPT),
        "tsx": Language("tsx", "javascript", _TYPESCRIPT),
        "go": Language("go", "go", _GO),
        "java": Language("java", "java", _JAVA),
        "rs": Language("rust", "rust", _RUST),
        "c": Language("c", "c", _C),
        "h cc cpp cxx hh hpp hxx": Language("cpp", "c", _CPP),
        "cs": Language("csharp", "csharp", _CSHARP),
        "rb rake": Language("ruby", "ruby", _RUBY),
        "php": Language("php", "php", _PHP),
    }.items()
    for suffix in suffixes.split()
}
#: Languages with no parser here that share their names with one that has.
_KIN = {
    "vue": "javascript",
    "svelte": "javascript",
    "kt": "java",
    "scala": "java",
    "ipynb": "python",
    "erb": "ruby",
}


def suffix_of(path: str) -> str:
    stem, _, suffix = path.rpartition("/")[2].rpartition(".")
    return suffix.lower() if stem else ""


def language_of(path: str) -> Language | None:
    return _BY_SUFFIX.get(suffix_of(path))


def family_of(path: str) -> str:
    """A file in no known language is of a family with those that have its suffix."""
    suffix = suffix_of(path)
    return language.family if (language := _BY_SUFFIX.get(suffix)) else _KIN.get(suffix, suffix)


def suffixes_of(family: str) -> list[str]:
    return [suffix for suffix in (*_BY_SUFFIX, *_KIN) if family_of(f"a.{suffix}") == family] or [family]


def is_prose(path: str) -> bool:
    return suffix_of(path) in PROSE
