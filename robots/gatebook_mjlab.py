"""The `mjlab.tasks` entry point, which mjlab loads on import. It registers the roller tasks if they can run."""

from importlib.util import find_spec


def can_import_roller_tasks() -> bool:
    """Return whether the servo model is installed and `envs` is this distribution's namespace package."""
    if find_spec("bam") is None:
        return False
    # A user's regular `envs` package shadows this one. Searching it for `envs.roller` would execute its __init__.py.
    envs_spec = find_spec("envs")
    if envs_spec is None or envs_spec.origin is not None:
        return False
    return find_spec("envs.roller") is not None


if can_import_roller_tasks():
    import envs.roller.task  # noqa: F401
