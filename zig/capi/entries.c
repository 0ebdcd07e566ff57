/* See entries.h. */
#include "entries.h"

#include <structmember.h>

PyObject *entries_make(PyTypeObject *type, PyObject *keys, PyObject *values) {
    Entries *self = (Entries *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->keys = Py_NewRef(keys);
    self->values = Py_NewRef(values);
    return (PyObject *)self;
}

static PyObject *entries_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *keys, *values;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &keys, &PyTuple_Type, &values)) return NULL;
    if (Py_SIZE(keys) != Py_SIZE(values)) return PyErr_Format(PyExc_ValueError, "a row needs a value for each key");
    return entries_make(type, keys, values);
}

static void entries_free(Entries *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    Py_DECREF(self->keys);
    Py_DECREF(self->values);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static PyObject *entries_get(Entries *self, PyObject *key) {
    if (!PyUnicode_Check(key)) return PyObject_GetItem(self->values, key);
    for (Py_ssize_t i = 0; i < Py_SIZE(self->keys); i++) {
        int order = PyUnicode_Compare(PyTuple_GetItem(self->keys, i), key);
        if (order == 0) return Py_NewRef(PyTuple_GetItem(self->values, i));
        if (order == -1 && PyErr_Occurred()) return NULL;
    }
    PyErr_SetObject(PyExc_KeyError, key);
    return NULL;
}

static PyMemberDef entries_members[] = {
    {"_keys", T_OBJECT_EX, offsetof(Entries, keys), READONLY, NULL},
    {"_values", T_OBJECT_EX, offsetof(Entries, values), READONLY, NULL},
    {NULL},
};
static PyType_Slot entries_slots[] = {
    {Py_tp_new, entries_new},       {Py_tp_dealloc, entries_free}, {Py_mp_subscript, entries_get},
    {Py_tp_members, entries_members}, {0, NULL},
};
PyType_Spec entries_spec = {"ultar_dataloader._native.Entries", sizeof(Entries), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, entries_slots};
