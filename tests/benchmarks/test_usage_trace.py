import io
import tarfile

from click.testing import CliRunner

from benchmarks.usage_trace import main


def test_the_benchmark_replays_an_archive_in_every_mode(tmp_path):
    with tarfile.open(tmp_path / "vms.tar.gz", "w:gz") as archive:
        for number in range(24):
            samples = f"{10 + 3 * number} 5\n".encode() * 3
            member = tarfile.TarInfo(f"GCD_VMs/vm_{number // 4}_{number % 4}")
            member.size = len(samples)
            archive.addfile(member, io.BytesIO(samples))
    output = CliRunner().invoke(main, [str(tmp_path / "vms.tar.gz")], catch_exceptions=False).stdout
    assert output.count("5 nodes, 24 pods, 3 cycles 5m apart") == output.count("Hot node-minutes") == 2


def test_another_file_is_refused(tmp_path):
    (tmp_path / "other").write_text("text")
    result = CliRunner().invoke(main, [str(tmp_path / "other")])
    assert (result.exit_code, "is not the GCD_VMs archive" in result.stderr) == (2, True)
