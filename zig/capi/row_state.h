/* What a `_native.Rows` holds, and how rows.c and columns.c look at its batch. */
#pragma once

#include <Python.h>

#include "destinations.h"

enum { FIELD_SLOTS = 64, TEMPLATE_SLOTS_MAX = 16384 };

typedef struct {
    PyObject *spelled; /* bytes, or null in an empty slot */
    const char *text;  /* those of `spelled` */
    PyObject *name;
    /* Borrowed, and only while `gather` runs. */
    struct { PyObject *data; int64_t *offsets; char *present; } column;
} Field;

typedef struct {
    PyObject_HEAD
    ultar_batch batch;
    Py_ssize_t index;     /* of the next row in the batch */
    Py_ssize_t delivered; /* over all batches */
    /* For samples, a function from a source's index to the items that all its rows share.
     * For a script's rows, their class. */
    PyObject *maker;
    bool is_script;
    char is_taken; /* by a thread in `try_row` */
    PyObject *last_keys;
    Destinations destinations;
    Field fields[FIELD_SLOTS];
    /* Their count is a power of two, which grows with the sources that are seen. */
    struct { uint32_t source_index; PyObject *items; } *templates;
    size_t template_count;
} Rows;

static inline void replace(PyObject **slot, PyObject *value) {
    PyObject *former = *slot;
    *slot = value;
    Py_XDECREF(former);
}

static inline PyObject *decode(const char *text, size_t size) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)size, "surrogateescape");
}

/* Takes over `value`, which may be null after an error. */
static inline int put(PyObject *dict, PyObject *key, PyObject *value) {
    int result = key && value ? PyDict_SetItem(dict, key, value) : -1;
    Py_XDECREF(value);
    return result;
}

static inline const char *payload(const Rows *self, const ultar_entry *entry) {
    return entry->data ? entry->data : self->batch.text + entry->field_offset + entry->field_bytes;
}

static inline size_t entry_start(const Rows *self) {
    return self->index == 0 ? 0 : self->batch.rows[self->index - 1].entry_end;
}

/* The next row, or null at the end of the batch and at a row that has failed. */
static inline const ultar_row *upcoming(const Rows *self) {
    if ((size_t)self->index >= self->batch.row_count) return NULL;
    const ultar_row *row = &self->batch.rows[self->index];
    return row->failure ? NULL : row;
}

/* Good until the next call. Null after an error. */
Field *field_of(Rows *self, const ultar_entry *entry);
void refuse_repeated_field(Rows *self, PyObject *key);
void prefetch_next(const Rows *self, const ultar_row *row);
