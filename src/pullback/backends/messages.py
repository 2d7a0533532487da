"""What kernels on any device say when they fail."""


def bad_label(classes: int, ignore_index: int) -> str:
    """The message of the IndexError from `cross_entropy`."""
    return (
        f"cross_entropy: a label is out of range for {classes} classes. Each must be from 0 to "
        f"{classes - 1}, or ignore_index ({ignore_index}). Are the classes on the last axis?"
    )
