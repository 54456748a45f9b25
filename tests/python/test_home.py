"""A leading `~` is the home folder, wherever a path is given."""

import os
import pwd

import pytest
import tenure


@pytest.fixture
def home(tmp_path, monkeypatch):
    for folder in ("home", "elsewhere"):
        (tmp_path / folder).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "elsewhere")
    (tmp_path / "home/weights").write_bytes(b"at home")
    return tmp_path / "home"


def test_in_a_spec(home, monkeypatch):
    tenure.BlockStore("tiers(disk(dir=~/kv, size=1MiB))", 4096).close()
    assert tenure.Source("disk(dir=~)").allocate(1).size == 1
    assert tenure.Source("file(path='~/weights')").allocate(7).tobytes() == b"at home"
    (home / "plan.csv").write_text("id,lower,upper,size,offset\n0,0,1,256,0\n")
    tenure.open_allocator("planned(host, plan=~/plan.csv, record=~/by-key)").close()
    monkeypatch.setenv("TENURE_RECORD", "~/by-variable")
    tenure.open_allocator("pool").close()
    assert {"kv", "by-key", "by-variable"} <= set(os.listdir(home))
    assert os.listdir() == []


def test_in_an_argument(home):
    assert tenure.map_file("~/weights").tobytes() == b"at home"
    tenure.open_disk("~/disk", 4096)
    with tenure.Pool("host", record="~/trace") as pool:
        pool.allocate(1)
    tenure.replay("~/trace", html="~/page.html")
    assert {"disk", "page.html"} <= set(os.listdir(home))
    assert os.listdir() == []


def test_only_at_the_start_and_for_a_real_user(home, monkeypatch):
    for folder in ("./~", "~no such user"):
        tenure.BlockStore(f"tiers(disk(dir={folder}, size=1MiB))", 4096).close()
    assert sorted(os.listdir()) == ["~", "~no such user"]

    user = pwd.getpwuid(os.getuid())
    monkeypatch.delenv("HOME")
    for start in ("~", f"~{user.pw_name}"):
        with pytest.raises(tenure.Error, match=f"{user.pw_dir}/no such file"):
            tenure.Source(f"file(path={start}/no such file)")
