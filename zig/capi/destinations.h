/* Gives the engine `bytes` objects to read large payloads into, and finds them again. */
#include <Python.h>

#include "ultar.h"

/* Dicts from the address of their contents to bytes. */
typedef struct {
    PyObject *offered; /* those that the engine is yet to fill */
    PyObject *loaded;  /* those of the batch */
} Destinations;

void destinations_offer(Destinations *destinations, ultar_loader *loader);
/* Lets go of those of the batch before, which may be gone, and takes those of the new one. */
void destinations_load(Destinations *destinations, const ultar_batch *batch);
/* A new reference to the payload's destination, or else to a copy of it. */
PyObject *destinations_bytes(const Destinations *destinations, const char *payload, size_t size);
