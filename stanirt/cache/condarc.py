"""The conda-forge mirror in conda's configuration files, which py-rattler does not read."""

import os
from pathlib import Path
from typing import Any

from stanirt.core.errors import StanirtError

CHANNEL_NAME = "conda-forge"
# In order of increasing precedence. $CONDARC overrides them all.
CONDARC_PATHS = (
    "/etc/conda/.condarc",
    "~/.config/conda/.condarc",
    "~/.conda/.condarc",
    "~/.condarc",
)


def get_conda_forge_channel() -> str:
    """Return conda-forge's URL under ``custom_channels`` or ``channel_alias``, else its name."""
    base_urls: dict[str, str] = {}
    for name in (*CONDARC_PATHS, os.environ.get("CONDARC", "")):
        # Unlike Path.expanduser, this does not raise for a user without a home directory.
        path = Path(os.path.expanduser(name))  # noqa: PTH111
        if path.is_file():
            base_urls |= _read_base_urls(path)
    base_url = base_urls.get("custom_channels") or base_urls.get("channel_alias")
    return f"{base_url.rstrip('/')}/{CHANNEL_NAME}" if base_url else CHANNEL_NAME


def _read_base_urls(path: Path) -> dict[str, str]:
    """Return the URLs that the file assigns to conda-forge's server, by the setting's name."""
    import yaml

    try:
        settings: dict[str, Any] = yaml.safe_load(path.read_bytes()) or {}
        custom_channels = settings.get("custom_channels") or {}
        urls = {
            "custom_channels": custom_channels.get(CHANNEL_NAME),
            "channel_alias": settings.get("channel_alias"),
        }
    except (yaml.YAMLError, AttributeError) as error:
        raise StanirtError(
            f"{path} is not a valid conda configuration: {error}. Correct or remove the file."
        ) from error
    return {setting: os.path.expandvars(str(url)) for setting, url in urls.items() if url}
