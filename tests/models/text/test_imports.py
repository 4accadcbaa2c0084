import subprocess
import sys

SCRIPT = """
import importlib, pkgutil, sys
from portavox_models import text

for module in pkgutil.iter_modules(text.__path__, f"{text.__name__}."):
    importlib.import_module(module.name)
print(*sys.modules)
"""


def test_no_text_module_imports_torch():
    imported = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split()
    assert "portavox_models.text.word_alignment" in imported
    assert "torch" not in imported
