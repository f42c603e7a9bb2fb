import pytest

from nodesmith.formats.kernel_values import is_kept


@pytest.mark.parametrize(
    ("name", "written", "kept", "other"),
    [
        ("net.ipv4.tcp_rmem", "010 0x10", "8\t16\t99", "16\t8\t99"),
        ("net.ipv4.ip_local_reserved_ports", "90,81,80", "80-81,90", "80-82,90"),
        ("net/ipv6/icmp/ratemask", "3-127,1,0", "0-1,3-127", "0-127"),
        ("net.ipv4.icmp_ratemask", "0x1818", "6168", "1818"),
        ("kernel.watchdog_cpumask", "1,0", "0-1", "0"),
        ("kernel.seccomp.actions_logged", "log errno", "errno log", "errno log trap"),
    ],
)
def test_a_value_is_known_again_in_the_kernels_spelling(name, written, kept, other):
    assert is_kept(name, written, kept)
    assert not is_kept(name, written, other)
