/* See destinations.h. */
#include "destinations.h"

/* Copying this much takes a few times as long as the bookkeeping for a destination. */
enum { DESTINATION_BYTES_MIN = 16 * 1024 };

/* It runs under the engine's lock, so it must not run Python code or let go of the GIL. */
static char *allocate(void *offered, size_t size) {
    PyObject *destination = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!destination) return PyErr_Clear(), NULL;
    char *contents = PyBytes_AsString(destination);
    PyObject *address = PyLong_FromVoidPtr(contents);
    if (!address || PyDict_SetItem(offered, address, destination) < 0) PyErr_Clear(), contents = NULL;
    Py_DECREF(destination);
    Py_XDECREF(address);
    return contents;
}

void destinations_offer(Destinations *destinations, ultar_loader *loader) {
    /* Making a MemoryError could start a collection. */
    int was_enabled = PyGC_Disable();
    ultar_loader_offer_destinations(loader, DESTINATION_BYTES_MIN, allocate, destinations->offered);
    if (was_enabled) PyGC_Enable();
}

PyObject *destinations_bytes(const Destinations *destinations, const char *payload, size_t size) {
    if (size >= DESTINATION_BYTES_MIN) {
        PyObject *address = PyLong_FromVoidPtr((void *)payload);
        if (!address) return NULL;
        PyObject *destination = PyDict_GetItem(destinations->loaded, address);
        Py_DECREF(address);
        if (destination) return Py_NewRef(destination);
    }
    return PyBytes_FromStringAndSize(payload, (Py_ssize_t)size);
}

void destinations_load(Destinations *destinations, const ultar_batch *batch) {
    PyDict_Clear(destinations->loaded);
    if (batch->row_count == 0 || PyDict_Size(destinations->offered) == 0) return;
    for (size_t i = 0; i < batch->rows[batch->row_count - 1].entry_end; i++) {
        if (batch->entries[i].size < DESTINATION_BYTES_MIN) continue;
        PyObject *address = PyLong_FromVoidPtr((void *)batch->entries[i].data);
        PyObject *destination = address ? PyDict_GetItem(destinations->offered, address) : NULL;
        /* If memory is short, the destination stays until the loader is closed, and is copied from. */
        if (!address || (destination && (PyDict_SetItem(destinations->loaded, address, destination) < 0 || PyDict_DelItem(destinations->offered, address) < 0)))
            PyErr_Clear();
        Py_XDECREF(address);
    }
}
