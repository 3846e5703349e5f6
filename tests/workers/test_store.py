import os
import shutil
import stat

import numpy as np
import pytest

from rtvoice.errors import UserError
from rtvoice.workers import integrity
from rtvoice.workers.graph import Graph
from rtvoice.workers.store import Recipe, converted


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("RTVOICE_CACHE", str(tmp_path / "cache"))
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "weights").write_text("one")
    return tmp_path / "model"


def copy(source, target):
    shutil.copy(source / "weights", target)


def interrupted(source, target):
    (target / "half").touch()
    raise KeyboardInterrupt


def test_an_interrupted_conversion_is_done_again_from_the_start(model):
    with pytest.raises(KeyboardInterrupt):
        converted(Recipe("x", "v1", interrupted), str(model))
    assert [path.name for path in converted(Recipe("x", "v1", copy), str(model)).glob("[!.]*")] == ["weights"]


def test_a_cached_model_is_neither_fetched_nor_converted_again(model):
    first = converted(Recipe("x", "v1", copy), "owner/name", lambda: model)
    assert converted(Recipe("x", "v1", interrupted), "owner/name", pytest.fail) == first


def test_a_changed_folder_is_converted_again(model):
    converted(Recipe("x", "v1", copy), str(model))
    (model / "weights").write_text("other")
    assert (converted(Recipe("x", "v1", copy), str(model)) / "weights").read_text() == "other"


def test_an_incomplete_folder_names_the_setting_and_the_file(model):
    (model / "weights").unlink()
    with pytest.raises(UserError, match=r"llm\.model .*weights is missing"):
        converted(Recipe("llm.model", "v1", copy), str(model))


def convert_graph(source, target):
    graph = Graph(target / "model.onnx")
    graph.output("y", graph.op("Add", graph.input("x", [1000]), np.arange(1000, dtype=np.float32)))
    graph.save()
    (target / "config.json").write_text('{"layers": 1}')
    np.savez(target / "table.npz", rows=np.arange(100))


GRAPH_RECIPE = Recipe("x", "v1", convert_graph, ("model.onnx", "config.json", "table.npz"))
GRAPH_FILES = [*GRAPH_RECIPE.required_files, "model.onnx.data"]
DAMAGES = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "garbage": lambda path: path.write_bytes(b"\xff" * path.stat().st_size),
}


def read_files(directory):
    return {name: (directory / name).read_bytes() for name in GRAPH_FILES}


@pytest.mark.parametrize(
    ("name", "damage", "has_manifest"),
    [
        (name, damage, has_manifest)
        for name in GRAPH_FILES
        for damage in DAMAGES
        for has_manifest in (True, False)
        if has_manifest or (name, damage) != ("model.onnx.data", "garbage")  # raw weights have no structure to check
    ],
)
def test_a_damaged_file_is_rebuilt(model, name, damage, has_manifest):
    directory = converted(GRAPH_RECIPE, str(model))
    expected = read_files(directory)
    DAMAGES[damage](directory / name)
    if not has_manifest:
        (directory / integrity.MANIFEST).unlink()
    assert read_files(converted(GRAPH_RECIPE, str(model))) == expected


@pytest.mark.parametrize("change", ["missing", "garbage", "copied"])
def test_an_intact_cache_is_kept_and_read_only_once_whatever_its_manifest_or_times(model, monkeypatch, change):
    directory = converted(GRAPH_RECIPE, "owner/name", lambda: model)
    if change == "copied":
        (directory / "model.onnx.data").touch()
    else:
        DAMAGES[change](directory / integrity.MANIFEST)
    assert converted(GRAPH_RECIPE, "owner/name", pytest.fail) == directory
    monkeypatch.setattr(integrity, "_compute_crc32", pytest.fail)
    assert converted(GRAPH_RECIPE, "owner/name", pytest.fail) == directory


@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
def test_converted_files_follow_the_umask_in_a_new_cache_and_an_old_one(model, umask):
    def get_modes():
        return {stat.S_IMODE(path.stat().st_mode) for path in converted(GRAPH_RECIPE, str(model)).iterdir()}

    previous = os.umask(umask)
    try:
        assert get_modes() == {0o666 & ~umask}
        directory = converted(GRAPH_RECIPE, str(model))
        (directory / integrity.MANIFEST).unlink()
        (directory / "model.onnx.data").chmod(0o600)
        assert get_modes() == {0o666 & ~umask}
    finally:
        os.umask(previous)
