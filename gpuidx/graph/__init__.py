"""Compile a function of gpuidx calls ahead of time, from shapes and constants alone."""

from gpuidx.graph._program import Program, compile
from gpuidx.graph._spec import Spec

__all__ = ["Program", "Spec", "compile"]

# Pickles name the public module.
Program.__module__ = Spec.__module__ = __name__
