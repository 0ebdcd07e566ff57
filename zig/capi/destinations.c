/* Gives the engine `bytes` objects to read large payloads into, and finds them again. */
#include "rows.h"

/* Copying this much takes a few times as long as the bookkeeping for a destination. */
enum { DESTINATION_BYTES_MIN = 16 * 1024 };

/* It runs under the engine's lock, so it must not run Python code or let go of the GIL. */
static char *allocate(void *destinations, size_t size) {
    PyObject *destination = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!destination) return PyErr_Clear(), NULL;
    char *contents = PyBytes_AsString(destination);
    PyObject *address = PyLong_FromVoidPtr(contents);
    if (put(destinations, address, destination) < 0) PyErr_Clear(), contents = NULL;
    Py_XDECREF(address);
    return contents;
}

PyObject *rows_offer_destinations(Rows *self, PyObject *address) {
    ultar_loader *loader = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred()) return NULL;
    /* Making a MemoryError could start a collection. */
    int was_enabled = PyGC_Disable();
    ultar_loader_offer_destinations(loader, DESTINATION_BYTES_MIN, allocate, self->destinations);
    if (was_enabled) PyGC_Enable();
    Py_RETURN_NONE;
}

PyObject *bytes_of(const Rows *self, const ultar_entry *entry) {
    if (entry->size >= DESTINATION_BYTES_MIN) {
        PyObject *address = PyLong_FromVoidPtr((void *)entry->data);
        if (!address) return NULL;
        PyObject *destination = PyDict_GetItem(self->loaded_destinations, address);
        Py_DECREF(address);
        if (destination) return Py_NewRef(destination);
    }
    return PyBytes_FromStringAndSize(payload(self, entry), (Py_ssize_t)entry->size);
}

void load_destinations(Rows *self) {
    PyDict_Clear(self->loaded_destinations);
    if (self->batch.row_count == 0 || PyDict_Size(self->destinations) == 0) return;
    for (size_t i = 0; i < self->batch.rows[self->batch.row_count - 1].entry_end; i++) {
        if (self->batch.entries[i].size < DESTINATION_BYTES_MIN) continue;
        PyObject *address = PyLong_FromVoidPtr((void *)self->batch.entries[i].data);
        PyObject *destination = address ? PyDict_GetItem(self->destinations, address) : NULL;
        /* If memory is short, the destination stays until the loader is closed, and is copied from. */
        if (!address || (destination && (PyDict_SetItem(self->loaded_destinations, address, destination) < 0 || PyDict_DelItem(self->destinations, address) < 0)))
            PyErr_Clear();
        Py_XDECREF(address);
    }
}
