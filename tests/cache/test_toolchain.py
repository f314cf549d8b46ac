"""The discovery of a toolchain, and its installation from a mirror."""

import functools
import http.server
import json
import tarfile
import tempfile
import threading

import pytest
import rattler

from stanirt.cache import compiler
from stanirt.cache.condarc import get_conda_forge_channel
from stanirt.cache.toolchain import COMPLETION_MARKER, find_toolchain, get_install_prefix
from tests.assertions import expect_error
from tests.cache.setups import create_fake_cmdstan
from tests.processes import run_script

pytestmark = pytest.mark.usefixtures("no_toolchain")


@pytest.fixture
def no_system_compiler(monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", "/nonexistent")


@pytest.fixture
def mirror_url(tmp_path):
    """Serve a conda-forge channel whose only package is a fake CmdStan 2.39.7."""
    record = {"name": "cmdstan", "version": "2.39.7", "build": "0", "build_number": 0}
    record |= {"depends": [], "subdir": "noarch"}
    package_directory = tmp_path / "package"
    create_fake_cmdstan(package_directory / "bin/cmdstan", record["version"])
    (package_directory / "info").mkdir()
    (package_directory / "info/index.json").write_text(json.dumps(record))
    (package_directory / "info/files").write_text("bin/cmdstan/makefile\n")

    subdirectory = tmp_path / "mirror/conda-forge/noarch"
    subdirectory.mkdir(parents=True)
    archive_name = "cmdstan-2.39.7-0.tar.bz2"
    with tarfile.open(subdirectory / archive_name, "w:bz2") as archive:
        for name in ("bin", "info"):
            archive.add(package_directory / name, name)
    (subdirectory / "repodata.json").write_text(json.dumps({"packages": {archive_name: record}}))

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_find_toolchain_follows_search_order(tmp_path, monkeypatch):
    assert find_toolchain() is None

    unsupported_cmdstan = create_fake_cmdstan(tmp_path / ".cmdstan/cmdstan-2.30.0", "2.30.0")
    assert find_toolchain() is None

    supported_cmdstan = create_fake_cmdstan(tmp_path / ".cmdstan/cmdstan-2.38.0", "2.38.0")
    newest_cmdstan = create_fake_cmdstan(tmp_path / ".cmdstan/cmdstan-2.100.0", "2.100.0")
    assert find_toolchain().cmdstan == newest_cmdstan

    conda_cmdstan = create_fake_cmdstan(tmp_path / "conda/bin/cmdstan", "2.37.0")
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    assert find_toolchain().cmdstan == conda_cmdstan

    monkeypatch.setenv("CMDSTAN", str(supported_cmdstan))
    assert find_toolchain().version == (2, 38, 0)

    monkeypatch.setenv("CMDSTAN", str(unsupported_cmdstan))
    with expect_error("CMDSTAN", "2.30.0", "2.37"):
        find_toolchain()


def test_cmdstan_without_compiler_does_not_hide_installed_toolchain(no_system_compiler, tmp_path):
    user_cmdstan = create_fake_cmdstan(tmp_path / ".cmdstan/cmdstan-2.40.0", "2.40.0")
    assert find_toolchain().cmdstan == user_cmdstan

    prefix = get_install_prefix()
    installed_cmdstan = create_fake_cmdstan(prefix / "bin/cmdstan", "2.39.0")
    (prefix / "conda-meta").mkdir()
    for name in (COMPLETION_MARKER, "bin/make", "bin/x86_64-conda-linux-gnu-c++"):
        (prefix / name).touch(mode=0o755)
    assert find_toolchain().cmdstan == installed_cmdstan


@pytest.mark.parametrize(
    ("file_name", "template"),
    [
        (".condarc", "channel_alias: {mirror}/"),
        (".condarc", "channel_alias: {mirror}/other\ncustom_channels:\n  conda-forge: {mirror}"),
        (".pixi/config.toml", '[mirrors]\n"{channel}" = ["{mirror}/conda-forge/"]'),
    ],
    ids=["channel_alias", "custom_channels", "pixi"],
)
def test_install_uses_configured_mirror(
    file_name, template, mirror_url, no_system_compiler, tmp_path
):
    # This CmdStan has no compiler, so it must not prevent the installation.
    create_fake_cmdstan(tmp_path / ".cmdstan/cmdstan-2.40.0", "2.40.0")
    path = tmp_path / file_name
    path.parent.mkdir(exist_ok=True)
    channel_url = rattler.Channel("conda-forge").base_url
    path.write_text(template.format(mirror=mirror_url, channel=channel_url))
    run_script("import stanirt\nstanirt.install()")
    assert "2.39.7" in (get_install_prefix() / "bin/cmdstan/makefile").read_text()


@pytest.mark.parametrize("contents", ["channel_alias: [", "- conda-forge"])
def test_invalid_condarc_is_named(contents, tmp_path):
    (tmp_path / ".condarc").write_text(contents)
    with expect_error(str(tmp_path / ".condarc"), "not a valid conda configuration"):
        get_conda_forge_channel()


def test_build_directory_avoids_temporary_directory_with_space(tmp_path, monkeypatch):
    temporary_directory = tmp_path / "a b"
    temporary_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    monkeypatch.setattr(compiler, "FALLBACK_TEMPORARY_DIRECTORIES", [tmp_path])
    assert compiler.find_build_directory() == tmp_path

    monkeypatch.setattr(compiler, "FALLBACK_TEMPORARY_DIRECTORIES", [])
    with expect_error(str(temporary_directory), "TMPDIR"):
        compiler.find_build_directory()
