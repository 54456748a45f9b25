import ast
import pickle
import shutil
import sys

import pytest
import stubs
import tenure


def test_the_extension_s_stub_is_up_to_date():
    assert stubs.PATH.read_text() == stubs.generate(), stubs.__doc__


def test_the_package_s_stub_has_just_the_names_that_it_loads():
    tree = ast.parse(stubs.PATH.with_name("__init__.pyi").read_text())
    declared = {
        name.name: node.module
        for node in tree.body
        if isinstance(node, ast.ImportFrom)
        for name in node.names
    }
    assert sorted(declared) == tenure.__all__
    for name, module in declared.items():
        assert getattr(tenure, name) is getattr(sys.modules[module], name)
    assert sorted(ast.literal_eval(tree.body[-1].value)) == tenure.__all__
    unlisted = {name for name in dir(tenure._core) if not name.startswith("_")} - declared.keys()
    assert unlisted == {"Wakeup", "set_tag"}
    assert {name for name in dir(tenure) if name[0] != "_"} - {"adapters"} == {*tenure.__all__}


def test_an_error_is_pickled_under_its_public_name():
    with pytest.raises(tenure.OutOfMemoryError) as raised:
        tenure.Pool(limit="2MiB").allocate("4MiB")
    pickled = pickle.dumps(raised.value)
    assert b"_errors" not in pickled
    assert pickle.loads(pickled).code is tenure.ErrorCode.TOO_LARGE


def test_importing_loads_no_framework_and_one_library(script):
    code = """
        import sys, tenure
        print("tenure._core" in sys.modules)
        from tenure import *
        print({"numpy", "torch", "typing_extensions"} & sys.modules.keys())
        print(len({line.split()[-1] for line in open("/proc/self/maps") if "libtenure.so" in line}))
    """
    assert script(code) == "False\nset()\n1\n"


def test_without_the_extension_the_rest_still_works(script, root, tmp_path):
    shutil.copytree(root / "python/tenure", tmp_path / "tenure")
    code = """
        import tenure, tenure.adapters
        print(tenure.Error.__name__, hasattr(tenure, "nothing"))
        try:
            tenure.Pool
        except ImportError as error:
            print(error)
    """
    assert "Error False\ntenure.Pool needs the compiled" in script(code, PYTHONPATH=str(tmp_path))


def test_the_example_runs(script, root):
    output = script(f"import runpy; runpy.run_path({str(root / 'examples/from_python.py')!r})")
    assert "pool" in output
