from tests.harness import nodesmith


def test_on_a_machine_with_no_kubelet_the_first_check_fails_and_nothing_is_written(tmp_path):
    done = nodesmith("health", "--host-root", tmp_path, "--state", tmp_path / "state", expect=1)
    first, *rest = done.stdout.splitlines()
    assert "systemctl start kubelet" in first
    assert ["not checked" in line for line in rest] == [True] * 5
    assert not list(tmp_path.iterdir())
