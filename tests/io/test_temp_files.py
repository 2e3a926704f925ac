from td2_d2.utils.file_io import make_temp_path, remove_partial_outputs, write_atomically


def test_atomic_paths_in_one_process_do_not_collide(tmp_path):
    with (
        write_atomically(tmp_path / "a.json") as first,
        write_atomically(tmp_path / "a.json") as second,
    ):
        first.write_text("first")
        second.write_text("second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_cleanup_removes_only_partial_files_of_targets(tmp_path):
    target = tmp_path / "a[1].json"
    expected = {
        target,
        make_temp_path(tmp_path / "b.json"),
        make_temp_path(tmp_path / "1-a[1].json"),
    }
    for path in (*expected, make_temp_path(target), tmp_path / ".partial-123-a[1].json"):
        path.touch()
    make_temp_path(target).mkdir()
    remove_partial_outputs([target, tmp_path / "absent/c.json"])
    assert set(tmp_path.iterdir()) == expected
