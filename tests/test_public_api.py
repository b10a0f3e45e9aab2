"""The names that `napari_biotensor` exports are documented and complete."""

import dataclasses
import inspect
import re
import typing

import pandas as pd
import pytest

import napari_biotensor as bt
from tests.support import servers
from tests.support.certificates import issue_certificate

EXPORTS = {name: getattr(bt, name) for name in bt.__all__}
CLASSES = {name: value for name, value in EXPORTS.items() if inspect.isclass(value)}
FUNCTIONS = {name: value for name, value in EXPORTS.items() if inspect.isfunction(value)} | {
    f"{class_name}.{name}": value
    for class_name, cls in CLASSES.items()
    for name, value in vars(cls).items()
    if inspect.isfunction(value) and not name.startswith("_")
}
DATACLASSES = {name: cls for name, cls in CLASSES.items() if dataclasses.is_dataclass(cls)}


def list_documented_names(obj, section):
    _, _, text = inspect.cleandoc(obj.__doc__).partition(f"{section}\n{'-' * len(section)}\n")
    return re.findall(r"^\**(\w+)", text.partition("\n\n")[0], re.MULTILINE)


def iter_classes(annotation):
    if inspect.isclass(annotation):
        yield annotation
    arguments = annotation if isinstance(annotation, list) else typing.get_args(annotation)
    for argument in arguments:
        yield from iter_classes(argument)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_parameter_is_documented(name):
    parameters = [p for p in inspect.signature(FUNCTIONS[name]).parameters if p != "self"]
    assert list_documented_names(FUNCTIONS[name], "Parameters") == parameters


@pytest.mark.parametrize("name", DATACLASSES)
def test_every_field_is_documented(name):
    field_names = [field.name for field in dataclasses.fields(DATACLASSES[name])]
    assert list_documented_names(DATACLASSES[name], "Attributes") == field_names


def test_every_type_in_a_signature_is_exported():
    project_classes = {
        cls
        for obj in (FUNCTIONS | DATACLASSES).values()
        for annotation in typing.get_type_hints(obj, localns=CLASSES | {"pd": pd}).values()
        for cls in iter_classes(annotation)
        if cls.__module__.startswith("napari_biotensor")
    }
    assert bt.Channel in project_classes
    assert project_classes <= set(CLASSES.values())


@pytest.mark.parametrize("name", ["connect", "open", "export", "keep_offline"])
def test_every_function_that_takes_a_link_takes_the_connection_keywords(
    name, start_server, plane, tmp_path, monkeypatch
):
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    _, *tls_files = issue_certificate(tmp_path)
    running = start_server(plane[0], tls_files=tuple(tls_files), register_token=False)
    arguments = [running.get_link(), *([tmp_path / "a.ome.tif"] if name == "export" else [])]
    options = {"token": servers.TOKEN, "timeout": 20, "allow_plaintext": False, "tls_ca": None}
    with pytest.raises(bt.UntrustedServerError):
        EXPORTS[name](*arguments, **options)
    assert (
        EXPORTS[name](*arguments, **options, tls_fingerprint=running.server.fingerprint) is not None
    )
