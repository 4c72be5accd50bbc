import pytest

from ci_gpu.config.credentials import LONGEST, TOKEN, Credentials, SecretError


def read(path):
    return Credentials({}).get(TOKEN, "--token-file", str(path))


def test_the_longest_secret_is_read_whole(tmp_path):
    (tmp_path / "token").write_text("x" * LONGEST)
    assert read(tmp_path / "token") == "x" * LONGEST


def test_a_longer_one_is_refused_and_not_cut_short(tmp_path):
    (tmp_path / "token").write_text("x" * (LONGEST + 1))
    for path in (tmp_path / "token", "/dev/zero"):
        with pytest.raises(SecretError, match="more than 8192 characters"):
            read(path)
