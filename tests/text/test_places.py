import pytest

from episodic_analysis.text.places import project, target


@pytest.mark.parametrize(
    ("tool", "args", "name"),
    [
        ("Edit", {"old_string": "x", "file_path": "/a/b.py"}, "/a/b.py"),
        ("fetch", {"url": "https://ann:p@ss@example.com/a?token=1"}, "https://example.com/a"),
        ("Skill", {"skill": "review"}, "review"),
        ("apply_patch", "*** Begin Patch\n*** Update File: a.go\n@@", "a.go"),
        ("upload", {"file": "line one\nline two"}, None),
        ("view", {"url": "data:image/png;base64,AAAA"}, None),
        ("Bash", {"command": "ls"}, None),
        ("odd", ["path"], None),
    ],
)
def test_target(tool, args, name):
    assert target(tool, args) == name


def test_a_secret_in_a_target_is_masked():
    assert "a1B2" not in target("get", {"url": "https://example.com/sk-ant-api03-" + "a1B2" * 12})


@pytest.mark.parametrize(
    ("cwd", "repository"),
    [
        ("/home/ann/shop/", None),
        ("C:\\Users\\ann\\shop", None),
        ("/home/ann/shop/.worktrees/fix/src", None),
        ("/home/ann/shop.worktrees/fix", None),
        ("/home/ann/.codex/worktrees/3f2a/shop/src", None),
        ("/tmp/x", "https://ann:pw@example.com/acme/shop.git/"),
        (None, "shop"),
    ],
)
def test_project(cwd, repository):
    assert project(cwd, repository) == "shop"
