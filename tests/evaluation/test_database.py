import json
from pathlib import Path

import pytest

from rtvoice.errors import UserError
from rtvoice.workers.tools.database import hash_database, load_database

# Computed by NVIDIA's harness, at commit 1a83139.
HASHES = json.loads(Path(__file__).with_name("hashes.json").read_bytes())


@pytest.mark.parametrize("text, expected", HASHES)
def test_the_hash_is_the_harnesss(text, expected):
    assert hash_database(json.loads(text)) == expected


@pytest.fixture
def root(tmp_path):
    (tmp_path / "data/shop").mkdir(parents=True)
    (tmp_path / "secret.json").write_text('{"key": 1}')
    (tmp_path / "data/one.json").write_text('{"a": "é"}', "utf-8-sig")
    (tmp_path / "data/shop/orders.json").write_text("[1]")
    return tmp_path / "data"


def test_a_file_or_a_folder_of_tables(root):
    assert load_database(root, "one") == load_database(root, "one.json") == {"a": "é"}
    assert load_database(root, "shop.json") == {"orders": [1]}
    with pytest.raises(UserError, match="not in the data root"):
        load_database(root, "lost")


def test_no_path_or_link_leaves_the_root(root):
    (root / "link.json").symlink_to(root.parent / "secret.json")
    (root / "shop/link.json").symlink_to(root.parent / "secret.json")
    for name in ("../secret", str(root.parent / "secret.json"), "link", "shop", ".."):
        with pytest.raises(UserError, match="leaves the data root"):
            load_database(root, name)
