/* `_native.Entries`, the base of `LoadedRow`: what rows.c fills, and the lookup that runs for
 * every entry. */
#include <Python.h>

typedef struct {
    PyObject_HEAD
    PyObject *keys;   /* a tuple of str */
    PyObject *values; /* a tuple of as many bytes */
} Entries;

extern PyType_Spec entries_spec;

/* `type` derives from Entries. Both tuples get a new reference. */
PyObject *entries_make(PyTypeObject *type, PyObject *keys, PyObject *values);
