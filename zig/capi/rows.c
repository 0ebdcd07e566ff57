/* `_native.Rows`: turns the batches of a loader into Python objects, through the Limited API.
 * _native.pyi documents its methods.
 *
 * Each row is built only when it is asked for. Its memory is then warm, and comes back to the
 * allocator one row at a time; freeing a whole batch at once would make glibc trim its heap. */
#include "row_state.h"

#include <structmember.h>

#include "columns.h"
#include "entries.h"

_Static_assert(sizeof(ultar_row) == 32 && sizeof(ultar_entry) == 32, "see root.zig");
_Static_assert(sizeof(ultar_order) == 32 && sizeof(ultar_source) == 64, "see root.zig");
_Static_assert(sizeof(ultar_facts) == 48 && sizeof(ultar_stats) == 48 && sizeof(ultar_ticket) == 56, "see root.zig");

static PyObject *key_name, *entries_type;

/* A borrowed reference, good until the next call. */
static PyObject *field_name(Rows *self, const ultar_entry *entry) {
    Field *field = field_of(self, entry);
    return field ? field->name : NULL;
}

/* A borrowed reference, or null. */
static PyObject *cached_template(const Rows *self, uint32_t source_index) {
    if (!self->templates) return NULL;
    __auto_type slot = &self->templates[source_index & (self->template_count - 1)];
    return slot->source_index == source_index ? slot->items : NULL;
}

static int grow_templates(Rows *self, uint32_t source_index) {
    size_t count = self->template_count ? self->template_count : 16;
    while (count <= source_index && count < TEMPLATE_SLOTS_MAX) count *= 2;
    if (count == self->template_count) return 0;
    __typeof__(self->templates) templates = PyMem_Realloc(self->templates, count * sizeof *templates);
    if (!templates) return PyErr_NoMemory(), -1;
    for (; self->template_count < count; self->template_count++) templates[self->template_count] = (__typeof__(*templates)){0};
    self->templates = templates;
    return 0;
}

static int make_template(Rows *self, uint32_t source_index) {
    PyObject *items = PyObject_CallFunction(self->maker, "I", source_index);
    if (!items) return -1;
    if (grow_templates(self, source_index) < 0) {
        Py_DECREF(items);
        return -1;
    }
    __auto_type slot = &self->templates[source_index & (self->template_count - 1)];
    slot->source_index = source_index;
    replace(&slot->items, items);
    return 0;
}

static PyObject *bytes_of(const Rows *self, const ultar_entry *entry) {
    return destinations_bytes(&self->destinations, payload(self, entry), entry->size);
}

static PyObject *make_sample(Rows *self, const ultar_row *row, PyObject *items) {
    PyObject *sample = PyDict_Copy(items);
    if (!sample) return NULL;
    if (put(sample, key_name, decode(self->batch.text + row->key_offset, row->key_bytes)) < 0) goto fail;
    size_t start = entry_start(self);
    for (size_t i = start; i < row->entry_end; i++) {
        const ultar_entry *entry = &self->batch.entries[i];
        PyObject *name = field_name(self, entry);
        if (!name || put(sample, name, bytes_of(self, entry)) < 0) goto fail;
    }
    if ((size_t)(PyDict_Size(sample) - PyDict_Size(items)) == row->entry_end - start) return sample;
    refuse_repeated_field(self, PyDict_GetItem(sample, key_name));
fail:
    Py_DECREF(sample);
    return NULL;
}

/* Rows mostly have the keys of the row before, and then share its tuple. */
static PyObject *keys_of(Rows *self, const ultar_entry *entries, Py_ssize_t count) {
    bool is_same = self->last_keys && Py_SIZE(self->last_keys) == count;
    for (Py_ssize_t i = 0; is_same && i < count; i++) {
        PyObject *name = field_name(self, &entries[i]);
        if (!name) return NULL;
        is_same = name == PyTuple_GetItem(self->last_keys, i);
    }
    if (is_same) return self->last_keys;
    PyObject *keys = PyTuple_New(count);
    for (Py_ssize_t i = 0; keys && i < count; i++) {
        PyObject *name = field_name(self, &entries[i]);
        if (name) PyTuple_SetItem(keys, i, Py_NewRef(name)); else Py_CLEAR(keys);
    }
    replace(&self->last_keys, keys);
    return keys;
}

static PyObject *make_loaded_row(Rows *self, const ultar_row *row) {
    const ultar_entry *entries = &self->batch.entries[entry_start(self)];
    Py_ssize_t count = (Py_ssize_t)(row->entry_end - entry_start(self));
    PyObject *keys = keys_of(self, entries, count);
    PyObject *values = keys ? PyTuple_New(count) : NULL;
    for (Py_ssize_t i = 0; values && i < count; i++) {
        PyObject *value = bytes_of(self, &entries[i]);
        if (value) PyTuple_SetItem(values, i, value); else Py_CLEAR(values);
    }
    PyObject *loaded = values ? entries_make((PyTypeObject *)self->maker, keys, values) : NULL;
    Py_XDECREF(values);
    return loaded;
}

static PyObject *rows_next(Rows *self) {
    /* Making a template runs Python code, in which another thread may move on or take the batch away. */
    const ultar_row *row;
    PyObject *items = NULL;
    while ((row = upcoming(self)) && !self->is_script && !(items = cached_template(self, row->source_index)))
        if (make_template(self, row->source_index) < 0) return NULL;
    if (!row) return NULL;
    prefetch_next(self, row);
    /* A collection could run finalizers, and so other threads, while the batch is in use. */
    int was_enabled = PyGC_Disable();
    PyObject *made = self->is_script ? make_loaded_row(self, row) : make_sample(self, row, items);
    if (was_enabled) PyGC_Enable();
    if (made) self->index++, self->delivered++;
    return made;
}

static PyObject *rows_load(Rows *self, PyObject *address) {
    const ultar_batch *batch = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred()) return NULL;
    self->batch = batch ? *batch : (ultar_batch){0};
    self->index = 0;
    destinations_load(&self->destinations, &self->batch);
    Py_RETURN_NONE;
}

static PyObject *rows_offer_destinations(Rows *self, PyObject *address) {
    ultar_loader *loader = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred()) return NULL;
    destinations_offer(&self->destinations, loader);
    Py_RETURN_NONE;
}

/* Reads one row for any number of threads, without letting go of the GIL: handing that over costs more
 * than a cached row. It gives None if another thread has the loader. If the row must be waited for or
 * has failed, it gives the status, and the caller then has the loader until it clears `is_taken`. */
static PyObject *rows_try_row(Rows *self, PyObject *args) {
    unsigned long long loader, batch;
    Py_buffer parts;
    if (self->is_taken) Py_RETURN_NONE;
    if (!PyArg_ParseTuple(args, "KKy*", &loader, &batch, &parts)) return NULL;
    self->is_taken = true;
    self->batch = (ultar_batch){0};
    self->index = 0;
    ultar_status status = ultar_loader_push((ultar_loader *)loader, parts.buf, (size_t)parts.len / sizeof(uint64_t), false);
    PyBuffer_Release(&parts);
    if (status != ULTAR_OK) return PyLong_FromLong(status);
    /* Each call does one step, and a cached row takes a few. */
    for (int i = 0; i < 8; i++)
        if ((status = ultar_loader_next((ultar_loader *)loader, 0, (ultar_batch *)batch)) != ULTAR_TIMEOUT) break;
    if (status != ULTAR_OK || ((ultar_batch *)batch)->rows[0].failure) return PyLong_FromLong(status);
    self->batch = *(ultar_batch *)batch;
    PyObject *sample = rows_next(self);
    self->is_taken = false;
    return sample;
}

static PyObject *rows_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *maker, *destinations;
    if (!PyArg_ParseTuple(args, "OO!", &maker, &PyDict_Type, &destinations)) return NULL;
    Rows *self = (Rows *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->maker = Py_NewRef(maker);
    self->destinations.offered = Py_NewRef(destinations);
    self->is_script = PyType_Check(maker) && PyType_IsSubtype((PyTypeObject *)maker, (PyTypeObject *)entries_type);
    if (!(self->destinations.loaded = PyDict_New())) Py_CLEAR(self);
    return (PyObject *)self;
}

static void rows_free(Rows *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    for (int i = 0; i < FIELD_SLOTS; i++) {
        Py_XDECREF(self->fields[i].spelled);
        Py_XDECREF(self->fields[i].name);
    }
    for (size_t i = 0; i < self->template_count; i++) Py_XDECREF(self->templates[i].items);
    PyMem_Free(self->templates);
    Py_XDECREF(self->last_keys);
    Py_XDECREF(self->maker);
    Py_XDECREF(self->destinations.offered);
    Py_XDECREF(self->destinations.loaded);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMethodDef rows_methods[] = {
    {"load", (PyCFunction)rows_load, METH_O, NULL},
    {"offer_destinations", (PyCFunction)rows_offer_destinations, METH_O, NULL},
    {"try_row", (PyCFunction)rows_try_row, METH_VARARGS, NULL},
    {"gather", (PyCFunction)rows_gather, METH_VARARGS, NULL},
    {NULL},
};
static PyMemberDef rows_members[] = {
    {"index", T_PYSSIZET, offsetof(Rows, index), 0, NULL},
    {"is_taken", T_BOOL, offsetof(Rows, is_taken), 0, NULL},
    {"delivered", T_PYSSIZET, offsetof(Rows, delivered), 0, NULL},
    {NULL},
};
static PyType_Slot rows_slots[] = {
    {Py_tp_new, rows_new},       {Py_tp_dealloc, rows_free},    {Py_tp_iter, PyObject_SelfIter},
    {Py_tp_iternext, rows_next}, {Py_tp_methods, rows_methods}, {Py_tp_members, rows_members},
    {0, NULL},
};
static PyType_Spec rows_spec = {"ultar_dataloader._native.Rows", sizeof(Rows), 0, Py_TPFLAGS_DEFAULT, rows_slots};

PyObject *ultar_init_cffi(void);

PyMODINIT_FUNC PyInit__native(void) {
    key_name = PyUnicode_InternFromString("__key__");
    entries_type = key_name ? PyType_FromSpec(&entries_spec) : NULL;
    PyObject *type = entries_type ? PyType_FromSpec(&rows_spec) : NULL;
    PyObject *module = type ? ultar_init_cffi() : NULL;
    if (module && PyModule_AddObjectRef(module, "Rows", type) < 0) Py_CLEAR(module);
    if (module && PyModule_AddObjectRef(module, "Entries", entries_type) < 0) Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
