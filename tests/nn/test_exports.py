"""`pb.nn` imports each name when it is first used."""

import ast
import pkgutil
from pathlib import Path

from pullback import nn
from tests.backends.processes import output_of, start


def test_type_checkers_see_the_names_that_are_there():
    statements = ast.walk(ast.parse(Path(nn.__file__).read_text()))
    declared = {
        alias.name: statement.module
        for statement in statements
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
        if alias.name == alias.asname
    }
    assert sorted(declared) == nn.__all__
    assert set(declared) <= set(dir(nn))
    for name, module in declared.items():
        assert getattr(nn, name) is getattr(__import__(module, fromlist=[name]), name)


def test_importing_a_file_cannot_hide_a_function():
    files = {module.name for module in pkgutil.iter_modules(nn.__path__)}
    assert files & set(nn.__all__) == {"init"}


def test_one_function_does_not_import_every_layer():
    code = """
        import sys
        from pullback.nn import relu
        print([name for name in sys.modules if name.startswith("pullback.nn.")])
    """
    assert output_of(start(code)) == "['pullback.nn.activations']"
