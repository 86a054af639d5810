"""Source snapshots: what they contain, what they cost, and `ledger restore`."""

import json
import os
import random
import shutil
import stat
import time

import pytest

pytestmark = pytest.mark.usefixtures("background_refresh")

# A snapshot has only the hash of a file over 64 MiB.
OVERSIZED_FILE_BYTES = 65 << 20


def read_tree(root):
    """Return each link's target, and each file's content and executable bit, by path relative to `root`."""
    entries = {}
    for directory, directory_names, file_names in root.walk():
        directory_names[:] = [name for name in directory_names if not name.startswith((".git", ".ledger"))]
        # `Path.walk` lists a link to a directory as a file.
        for name in file_names:
            path = directory / name
            relative_path = str(path.relative_to(root))
            if path.is_symlink():
                entries[relative_path] = os.readlink(path)
            elif name != ".git" and not name.startswith("ledger.duckdb"):
                entries[relative_path] = (path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR))
    return entries


def restore_latest_run(project):
    """Restore the source of the latest run, and return it as `read_tree` does."""
    output_directory = project.root.with_name(f"restored-{time.monotonic_ns()}")
    project.run_ledger("restore", project.get_run_id(), output_directory)
    return read_tree(output_directory)


def record_run(project):
    project.run_python("import ledger; ledger.start().finish()")


def take_snapshot(project):
    """Record a run, and return its source hash."""
    record_run(project)
    return project.query_column("select source_hash from runs order by started")[-1]


def create_sparse_file(path, size):
    with open(path, "wb") as file:
        file.truncate(size)


def make_every_kind_of_change(project):
    names = ["modified", "staged", "deleted", "renamed", "mode", "stashed", "becomes_directory", "linked/child"]
    project.write_files({**dict.fromkeys(names, "old\n"), ".gitattributes": "*.txt text eol=lf\n", "crlf.txt": "a\n"})
    project.commit()
    project.write_files({"stashed": "wip"})
    project.run_git("stash")
    project.run_git("config", "diff.noprefix", "true")
    project.write_files({"staged": "in the index"})
    project.run_git("add", "staged")
    project.run_git("mv", "renamed", "new name")
    (project.root / "deleted").unlink()
    (project.root / "becomes_directory").unlink()
    (project.root / "mode").chmod(0o755)
    (project.root / "linked").rename(project.root / "real")
    for link_name, target in {"linked": "real", "dangling": "nowhere", "outside": "/etc/hostname"}.items():
        (project.root / link_name).symlink_to(target)
    project.write_files({"modified": "new", "staged": "and after", "crlf.txt": b"a\r\n", "binary": bytes(range(256))})
    unusual_names = ["-dash", "new\nline", 'q"uote', "鸭 🦆", os.fsdecode(b"\xff\xfe"), "back\\slash"]
    project.write_files(dict.fromkeys([*unusual_names, "becomes_directory/x", "empty"], ""))


def test_snapshot_leaves_git_unchanged_and_restores_every_change_without_it(project):
    make_every_kind_of_change(project)
    expected_tree = read_tree(project.root)
    index_content = (project.root / ".git/index").read_bytes()
    object_paths = sorted(project.root.glob(".git/objects/**/*"))

    record_run(project)
    assert read_tree(project.root) == expected_tree
    assert (project.root / ".git/index").read_bytes() == index_content
    assert sorted(project.root.glob(".git/objects/**/*")) == object_paths
    assert len(project.run_git("stash", "list").splitlines()) == 1

    shutil.rmtree(project.root / ".git")
    project.write_files({"modified": "later"})
    restored_tree = restore_latest_run(project)
    assert restored_tree == expected_tree
    assert (restored_tree["linked"], restored_tree["mode"]) == ("real", (b"old\n", True))


def edit_file_randomly(rng, path):
    match rng.choice(["LF", "CRLF", "delete", "chmod"]):
        case "LF":
            path.write_bytes(b"x\n")
        case "CRLF":
            path.write_bytes(b"x\r\n")
        case "delete":
            path.unlink(missing_ok=True)
        case "chmod" if path.exists():
            path.chmod(rng.choice([0o644, 0o755]))


@pytest.mark.parametrize("seed", range(2))
def test_source_hash_depends_only_on_worktree_content(project, seed):
    rng = random.Random(seed)
    project.write_files({"a": "x\n", "b": "x\n"})
    hashes_by_tree = {}
    for _ in range(12):
        edit_file_randomly(rng, project.root / rng.choice(["a", "b"]))
        git_action = rng.choice(["commit", "stage", None])
        if git_action == "commit":
            project.commit()
        elif git_action == "stage":
            project.run_git("add", "-A")
        source_hash = take_snapshot(project)
        tree = frozenset(read_tree(project.root).items())
        assert hashes_by_tree.setdefault(tree, source_hash) == source_hash
    assert len(set(hashes_by_tree.values())) == len(hashes_by_tree) > 2


def test_edit_that_preserves_size_and_mtime_is_detected(project):
    path = project.root / "a.py"
    path.write_text("x = 1")
    time.sleep(2.1)  # A file is cached only once it is 2 s old.
    original_hash = take_snapshot(project)
    original_stat = path.stat()
    assert "a.py" in next(project.root.glob(".ledger-runs/.cache/source-*")).read_text()
    path.write_text("x = 2")
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert take_snapshot(project) != original_hash


def test_snapshot_includes_dirty_submodules_and_nested_repositories(project, make_project):
    library = make_project("library")
    library.write_files({"lib.py": "v1", ".gitignore": "*.log"})
    library.commit()
    project.run_git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library.root, "vendor/lib")
    project.commit()
    project.run_git("clone", "-q", library.root, "nested")
    project.write_files({"vendor/lib/lib.py": "patched", "vendor/lib/new.py": "new", "nested/lib.py": "also"})
    expected_tree = read_tree(project.root)
    project.write_files({"vendor/lib/out.log": "ignored"})
    take_snapshot(project)
    assert restore_latest_run(project) == expected_tree


def test_snapshot_has_worktree_content_of_filtered_file(project):
    """Git LFS is such a filter: the repository has a pointer, and the worktree has the content."""
    project.run_git("config", "filter.big.clean", "echo pointer")
    project.write_files({".gitattributes": "*.stl filter=big", "mesh.stl": "the real mesh"})
    project.commit()
    assert project.run_git("show", "HEAD:mesh.stl") == "pointer\n"
    take_snapshot(project)
    content, _ = restore_latest_run(project)["mesh.stl"]
    assert content == b"the real mesh"


def test_linked_worktree_has_its_own_store_and_uses_repository_heads(study, make_project):
    linked_worktree = make_project("linked", git=False)
    study.run_git("worktree", "add", "-q", linked_worktree.root)
    linked_worktree.write_files({"extra.py": ""})
    linked_worktree.run_runner("launch", ".", "smoke")
    linked_worktree.run_ledger("refresh")
    assert linked_worktree.store.is_dir()
    assert not study.store.exists()
    assert linked_worktree.run_git("status", "--porcelain") == "?? extra.py\n"
    assert restore_latest_run(linked_worktree) == read_tree(linked_worktree.root)
    assert "have no head" not in linked_worktree.run_ledger("verify").stdout
    shutil.rmtree(study.root / ".git/gatebook")
    assert "have no head" in linked_worktree.run_ledger("verify").stdout


@pytest.mark.parametrize(("git", "expected_note"), [(True, "has no commit"), (False, "not a git repository")])
def test_source_without_commit_is_stored_and_not_shown_as_clean(make_project, git, expected_note):
    project = make_project("bare", git=git)
    project.write_files({"a.py": "a", "sub/b.py": "b"})
    expected_tree = read_tree(project.root)
    project.write_files({"env/pyvenv.cfg": "", "env/lib/big.py": "", "sub/__pycache__/b.pyc": ""})
    first_hash = take_snapshot(project)
    # The files that the first run created are not source.
    assert take_snapshot(project) == first_hash
    assert restore_latest_run(project) == expected_tree
    run_details = project.run_ledger("show", project.get_run_id()).stdout
    assert expected_note in run_details
    assert "clean" not in run_details


def test_launch_quotes_git_error_for_unreadable_repository(study):
    stderr = study.run_runner("launch", ".", env={"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}, exit_code=2).stderr
    assert "git cannot read" in stderr
    assert "dubious ownership" in stderr


def test_second_snapshot_stores_little_more_than_edited_file(project):
    project.write_files({f"src/file_{index}.py": f"x = {index}\n" * 50 for index in range(2000)})
    take_snapshot(project)
    old_blob_paths = set(project.store.glob("blobs/*/*"))
    project.edit_file("src/file_7.py")
    take_snapshot(project)
    new_blob_paths = set(project.store.glob("blobs/*/*")) - old_blob_paths
    assert 0 < sum(path.stat().st_size for path in new_blob_paths) < 40_000


def test_oversized_file_is_hashed_and_reported_but_not_stored(study):
    create_sparse_file(study.root / "data.bin", OVERSIZED_FILE_BYTES)
    study.edit_file("smoke.py", new=f"assert os.path.getsize('data.bin') == {OVERSIZED_FILE_BYTES}")
    assert "hashed but not stored: data.bin" in study.run_runner("launch", ".", "smoke").stderr
    assert len(study.read_stored_bytes()) < 1 << 20
    content, _ = restore_latest_run(study)["data.bin"]
    assert len(content) == OVERSIZED_FILE_BYTES

    with open(study.root / "data.bin", "r+b") as file:
        file.write(b"x")
    assert "data.bin (modified)" in study.run_runner("launch", ".", "train", exit_code=3).stderr
    assert "data.bin" in study.run_runner("launch", ".", "train", "--frozen", exit_code=3).stderr
    result = study.run_ledger("restore", study.get_run_id(), "../incomplete", exit_code=1)
    assert "data.bin: only its hash" in result.stderr


def test_oversized_file_outside_source_may_change_in_locked_study(study):
    study.edit_file("study.toml", "[config]", 'source = ["*.py"]\n[config]')
    create_sparse_file(study.root / "video.mp4", OVERSIZED_FILE_BYTES)
    study.run_runner("launch", ".", "--seed", "0")
    (study.root / "video.mp4").unlink()
    study.run_runner("launch", ".")


def test_snapshot_rejects_too_much_unignored_data(project):
    (project.root / "dataset").mkdir()
    for index in range(40):
        create_sparse_file(project.root / f"dataset/{index}", 60 << 20)
    assert "the largest part is dataset" in project.run_runner("exec", "true", exit_code=2).stderr


def test_restore_rejects_non_empty_directory(completed_study):
    result = completed_study.run_ledger("restore", completed_study.get_run_id(), ".", exit_code=2)
    assert "not an empty directory" in result.stderr


def test_store_can_be_outside_project(study, tmp_path):
    environment = {"LEDGER_DIR": str(tmp_path / "shared" / "store")}
    study.run_runner("launch", ".", env=environment)
    assert not study.store.exists()
    assert study.run_git("status", "--porcelain") == ""
    [row] = json.loads(study.run_ledger("table", "reach", "--format", "json", env=environment, cwd=tmp_path).stdout)
    assert row["completed"] == 3


def test_launch_from_parent_without_git_snapshots_only_study_directory(make_project):
    parent = make_project("home", git=False)
    parent.write_files(
        {
            "diary.txt": "private words",
            "first/notes.txt": "study notes",
            "first/study.toml": 'name = "t"\nseeds = [0]\nstages.a.run = "true"',
            "second/study.toml": 'name = "u"\nseeds = [0]\nstages.a.run = "true"',
        }
    )
    parent.run_runner("launch", "first")
    assert b"study notes" in parent.read_stored_bytes()
    assert b"private words" not in parent.read_stored_bytes()
    parent.run_runner("launch", ".", cwd=parent.root / "second")
    assert "nothing is outstanding" in parent.run_runner("launch", "second").stderr
