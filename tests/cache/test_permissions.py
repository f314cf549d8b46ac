"""A cached executable runs only if no other unprivileged user can replace it."""

import grp
import os
import pwd
from types import SimpleNamespace

import pytest

import stanirt as si
from stanirt.cache.permissions import validate_permissions
from tests.assertions import expect_error
from tests.cache.setups import MODEL

OTHER_ID = 54321

requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="changing an owner requires root")


@pytest.fixture(params=range(4), ids=["executable", "entry", "programs", "cache"])
def cache_path(request, cached_executable):
    return [cached_executable, *cached_executable.parents][request.param]


def test_world_writable_cache_is_rejected(cache_path):
    cache_path.chmod(0o1777 if cache_path.is_dir() else 0o777)
    with expect_error(str(cache_path), "any user"):
        MODEL.fit()


@requires_root
@pytest.mark.parametrize("group_id", [0, OTHER_ID])
def test_group_writable_cache_is_rejected(group_id, cache_path):
    os.chown(cache_path, 0, group_id)
    cache_path.chmod(0o775)
    with expect_error(str(cache_path), "group", "chmod g-w"):
        MODEL.fit()


@requires_root
def test_cache_of_another_user_is_rejected(cache_path):
    os.chown(cache_path, OTHER_ID, 0)
    with expect_error(str(cache_path), f"another user (UID {OTHER_ID})"):
        MODEL.fit()
    assert any("another user" in problem for problem in si.doctor().problems)


@requires_root
def test_user_trusts_own_cache_only_with_private_group(tmp_path, monkeypatch):
    cache_directory = tmp_path / "cache"
    cache_directory.mkdir()
    cache_directory.chmod(0o775)
    os.chown(cache_directory, OTHER_ID, OTHER_ID)
    group = SimpleNamespace(gr_name="ana", gr_mem=[])
    monkeypatch.setattr(os, "geteuid", lambda: OTHER_ID)
    monkeypatch.setattr(pwd, "getpwuid", lambda _: SimpleNamespace(pw_name="ana"))
    monkeypatch.setattr(grp, "getgrgid", lambda _: group)
    validate_permissions(cache_directory, cache_directory)

    group.gr_mem.append("ben")
    with expect_error(str(cache_directory), "group"):
        validate_permissions(cache_directory, cache_directory)
