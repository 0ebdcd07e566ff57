/* Gives the engine `bytes` objects to read large payloads into, and finds them again. */
#include "rows.h"

/* Copying this much takes a few times as long as the bookkeeping for a home. */
enum { HOME_BYTES_MIN = 16 * 1024 };

/* It runs under the engine's lock, so it must not run Python code or let go of the GIL. */
static char *allocate(void *homes, size_t size) {
    PyObject *home = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!home) return PyErr_Clear(), NULL;
    char *contents = PyBytes_AsString(home);
    PyObject *address = PyLong_FromVoidPtr(contents);
    if (put(homes, address, home) < 0) PyErr_Clear(), contents = NULL;
    Py_XDECREF(address);
    return contents;
}

PyObject *rows_offer_homes(Rows *self, PyObject *address) {
    ultar_loader *loader = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred()) return NULL;
    /* Making a MemoryError could start a collection. */
    int was_enabled = PyGC_Disable();
    ultar_loader_offer_homes(loader, HOME_BYTES_MIN, allocate, self->homes);
    if (was_enabled) PyGC_Enable();
    Py_RETURN_NONE;
}

PyObject *bytes_of(const Rows *self, const ultar_entry *entry) {
    if (entry->size >= HOME_BYTES_MIN) {
        PyObject *address = PyLong_FromVoidPtr((void *)entry->data);
        if (!address) return NULL;
        PyObject *home = PyDict_GetItem(self->loaded_homes, address);
        Py_DECREF(address);
        if (home) return Py_NewRef(home);
    }
    return PyBytes_FromStringAndSize(payload(self, entry), (Py_ssize_t)entry->size);
}

void load_homes(Rows *self) {
    PyDict_Clear(self->loaded_homes);
    if (self->batch.row_count == 0 || PyDict_Size(self->homes) == 0) return;
    for (size_t i = 0; i < self->batch.rows[self->batch.row_count - 1].entry_end; i++) {
        if (self->batch.entries[i].size < HOME_BYTES_MIN) continue;
        PyObject *address = PyLong_FromVoidPtr((void *)self->batch.entries[i].data);
        PyObject *home = address ? PyDict_GetItem(self->homes, address) : NULL;
        /* If memory is short, the home stays until the loader is closed, and is copied from. */
        if (!address || (home && (PyDict_SetItem(self->loaded_homes, address, home) < 0 || PyDict_DelItem(self->homes, address) < 0)))
            PyErr_Clear();
        Py_XDECREF(address);
    }
}
