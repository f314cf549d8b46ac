"""The check that no other unprivileged user can replace a cached executable."""

import os
import stat
from pathlib import Path

from stanirt.core.errors import StanirtError


def validate_permissions(path: Path, cache_directory: Path) -> None:
    """Raise an error unless only this user and root can write to `path` and its ancestors."""
    if os.name != "posix":
        return  # No executable runs there.
    for component in (path, *path.parents):
        if not component.exists():
            continue
        if problem := _find_problem(component, cache_directory):
            reason, hint = problem
            raise StanirtError(
                f"{component} {reason}, so the cached executables cannot be trusted. Set "
                f"STANIRT_CACHE to a directory that you own, or {hint}."
            )


def _find_problem(path: Path, cache_directory: Path) -> tuple[str, str] | None:
    """Return the reason why `path` is not trusted, and its remedy."""
    status = path.stat()
    if status.st_uid not in (0, os.geteuid()):
        return f"belongs to another user (UID {status.st_uid})", "transfer it to root with `chown`"
    # The sticky bit, as on /tmp, protects a file from everyone but its owner.
    if status.st_mode & stat.S_ISVTX and not path.is_relative_to(cache_directory):
        return None
    if status.st_mode & stat.S_IWOTH:
        return "is writable by any user", "remove the permission with `chmod o-w`"
    if status.st_mode & stat.S_IWGRP and not _is_private_group(status.st_gid):
        reason = f"is writable by its group (GID {status.st_gid})"
        return reason, "remove the permission with `chmod g-w`"
    return None


def _is_private_group(group_id: int) -> bool:
    """Return whether the group is this user's alone. A umask of 002 makes files writable by it.

    Group 0 is never private, because container platforms assign it to unprivileged users.
    """
    import grp
    import pwd

    try:
        group = grp.getgrgid(group_id)
        user_name = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return False
    return group_id != 0 and {group.gr_name, *group.gr_mem} == {user_name}
