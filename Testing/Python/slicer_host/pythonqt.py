"""Slicer's `qt` module: real PyQt5 widgets that follow PythonQt's rules.

There, a Qt property is an attribute and not a method, a wrapped object takes no new attributes, and signals are
connected by their C++ signature.
"""

import sys
import types

from PyQt5 import QtCore, QtGui, QtWidgets

QObject = QtCore.QObject
_plain_get = QObject.__getattribute__


def _is_property(owner, name):
    return not name.startswith("_") and type(owner).staticMetaObject.indexOfProperty(name) >= 0


def _get(owner, name):
    return QObject.property(owner, name) if _is_property(owner, name) else _plain_get(owner, name)


def _set(owner, name, value):
    if not (_is_property(owner, name) and QObject.setProperty(owner, name, value)):
        raise AttributeError(f"{type(owner).__name__}.{name} is not a property that can be set to {value!r}")


def _connect(owner, signature, slot):
    if type(owner).staticMetaObject.indexOfSignal(signature) < 0:
        raise ValueError(f"{type(owner).__name__} has no signal {signature}")
    name, arguments = signature.removesuffix(")").split("(")
    count = len(arguments.split(",")) if arguments else 0
    getattr(owner, name).connect(lambda *given: slot(*given[:count]))
    return True


def install():
    module = sys.modules["qt"] = types.ModuleType("qt")
    for part in (QtCore, QtGui, QtWidgets):
        vars(module).update({name: value for name, value in vars(part).items() if name.startswith("Q")})
    QObject.__getattribute__, QObject.__setattr__ = _get, _set
    QObject.connect = _connect
