"""Where the recipes go, and how fairseq finds an editable install. See also pyproject.toml."""

from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py


class BuildPy(build_py):
    def run(self):
        super().run()
        if self.editable_mode:
            # fairseq imports `--user-dir hyper_mt` only if that path exists, here or beside its
            # own folder. Python passes over a plain file of that name and finds the checkout.
            marker = Path(self.get_finalized_command("install").install_lib, "hyper_mt")
            marker.write_text("Lets fairseq find this editable install by --user-dir hyper_mt.\n")


setup(
    packages=[*find_packages(include=["hyper_mt*"]), "hyper_mt.configs"],
    package_dir={"hyper_mt.configs": "configs"},
    package_data={
        "hyper_mt": ["py.typed", "report/*.html"],
        "hyper_mt.configs": ["*.toml", "*/*.toml"],
    },
    cmdclass={"build_py": BuildPy},
)
