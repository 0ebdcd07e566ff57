/* `_native.Rows`: turns the batches of a loader into Python objects, through the Limited API.
 *
 * Each row is built only when it is asked for. Its memory is then warm, and comes back to the
 * allocator one row at a time; freeing a whole batch at once would make glibc trim its heap. */
#include <Python.h>
#include <string.h>
#include <structmember.h>

#include "entries.h"
#include "ultar.h"

_Static_assert(sizeof(ultar_row) == 32 && sizeof(ultar_entry) == 32, "see root.zig");
_Static_assert(sizeof(ultar_order) == 32 && sizeof(ultar_source) == 56, "see root.zig");
_Static_assert(sizeof(ultar_facts) == 24 && sizeof(ultar_stats) == 32 && sizeof(ultar_ticket) == 56, "see root.zig");

enum { FIELD_SLOTS = 64, TEMPLATE_SLOTS = 256 };

typedef struct {
    PyObject_HEAD
    ultar_batch batch;
    Py_ssize_t index;     /* of the next row in the batch */
    Py_ssize_t delivered; /* over all batches */
    /* For samples, a function from a source's index to the items that all its rows share.
     * For a script's rows, their class. */
    PyObject *maker;
    bool is_script;
    PyObject *last_keys;
    struct { PyObject *spelled, *name; } fields[FIELD_SLOTS];
    struct { uint32_t source_index; PyObject *items; } templates[TEMPLATE_SLOTS];
} Rows;

static PyObject *key_name, *entries_type;

static PyObject *decode(const char *text, size_t size) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)size, "surrogateescape");
}

static void replace(PyObject **slot, PyObject *value) {
    PyObject *former = *slot;
    *slot = value;
    Py_XDECREF(former);
}

static const char *payload(const Rows *self, const ultar_entry *entry) {
    return entry->data ? entry->data : self->batch.text + entry->field_offset + entry->field_bytes;
}

static size_t entry_start(const Rows *self) {
    return self->index == 0 ? 0 : self->batch.rows[self->index - 1].entry_end;
}

/* The next row, or null at the end of the batch and at a row that has failed. */
static const ultar_row *upcoming(const Rows *self) {
    if ((size_t)self->index >= self->batch.row_count) return NULL;
    const ultar_row *row = &self->batch.rows[self->index];
    return row->failure ? NULL : row;
}

/* A borrowed reference, good until the next call. */
static PyObject *field_name(Rows *self, const ultar_entry *entry) {
    const char *text = self->batch.text + entry->field_offset;
    size_t hash = 0;
    for (size_t i = 0; i < entry->field_bytes; i++) hash = hash * 31 + (unsigned char)text[i];
    __auto_type slot = &self->fields[hash % FIELD_SLOTS];
    if (slot->spelled && (size_t)Py_SIZE(slot->spelled) == entry->field_bytes &&
        memcmp(PyBytes_AsString(slot->spelled), text, entry->field_bytes) == 0)
        return slot->name;

    PyObject *name = decode(text, entry->field_bytes);
    if (name && !self->is_script) replace(&name, PyObject_CallMethod(name, "lower", NULL));
    if (!name) return NULL;
    replace(&slot->name, name);
    replace(&slot->spelled, PyBytes_FromStringAndSize(text, (Py_ssize_t)entry->field_bytes));
    return slot->spelled ? name : NULL;
}

/* A borrowed reference, or null. */
static PyObject *cached_template(const Rows *self, uint32_t source_index) {
    __auto_type slot = &self->templates[source_index % TEMPLATE_SLOTS];
    return slot->source_index == source_index ? slot->items : NULL;
}

static int make_template(Rows *self, uint32_t source_index) {
    PyObject *items = PyObject_CallFunction(self->maker, "I", source_index);
    if (!items) return -1;
    __auto_type slot = &self->templates[source_index % TEMPLATE_SLOTS];
    slot->source_index = source_index;
    replace(&slot->items, items);
    return 0;
}

/* Takes over `value`, which may be null after an error. */
static int put(PyObject *dict, PyObject *key, PyObject *value) {
    int result = key && value ? PyDict_SetItem(dict, key, value) : -1;
    Py_XDECREF(value);
    return result;
}

/* The indexer tells fields apart by the case of ASCII letters only. */
static void refuse_repeated_field(Rows *self, PyObject *key) {
    PyObject *items = PyObject_CallFunction(self->maker, "I", self->batch.rows[self->index].source_index);
    PyObject *errors = items ? PyImport_ImportModule("ultar_dataloader.errors") : NULL;
    PyObject *type = errors ? PyObject_GetAttrString(errors, "DamagedShardError") : NULL;
    if (type)
        PyErr_Format(type, "%R: two fields of the row %R are the same in lower case; rename one of its members",
                     PyDict_GetItemString(items, "__url__"), key);
    Py_XDECREF(type);
    Py_XDECREF(errors);
    Py_XDECREF(items);
}

static PyObject *make_sample(Rows *self, const ultar_row *row, PyObject *items) {
    PyObject *sample = PyDict_Copy(items);
    if (!sample) return NULL;
    if (put(sample, key_name, decode(self->batch.text + row->key_offset, row->key_bytes)) < 0) goto fail;
    size_t start = entry_start(self);
    for (size_t i = start; i < row->entry_end; i++) {
        const ultar_entry *entry = &self->batch.entries[i];
        PyObject *name = field_name(self, entry);
        if (!name || put(sample, name, PyBytes_FromStringAndSize(entry->data, (Py_ssize_t)entry->size)) < 0) goto fail;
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
        PyObject *value = PyBytes_FromStringAndSize(payload(self, &entries[i]), (Py_ssize_t)entries[i].size);
        if (value) PyTuple_SetItem(values, i, value); else Py_CLEAR(values);
    }
    PyObject *loaded = values ? entries_make((PyTypeObject *)self->maker, keys, values) : NULL;
    Py_XDECREF(values);
    return loaded;
}

/* Another core has written the bytes, so they are asked for a row ahead. */
static void prefetch_next(const Rows *self, const ultar_row *row) {
    if ((size_t)self->index + 1 >= self->batch.row_count) return;
    for (size_t i = row[0].entry_end; i < row[1].entry_end && i < row[0].entry_end + 4; i++) {
        const ultar_entry *entry = &self->batch.entries[i];
        for (size_t at = 0; entry->data && at < entry->size && at < 2048; at += 64) __builtin_prefetch(entry->data + at);
    }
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

/* A column under construction is (data, sizes, present). Item 0 of `sizes` is the bytes in use. */
static int append_entry(Rows *self, PyObject *columns, const ultar_entry *entry, PyObject *keys, Py_ssize_t capacity) {
    Py_ssize_t position = PyList_Size(keys) - 1;
    PyObject *name = field_name(self, entry);
    if (!name) return -1;
    PyObject *column = PyDict_GetItem(columns, name);
    if (!column) {
        PyObject *type = (PyObject *)&PyByteArray_Type;
        column = Py_BuildValue("NNN", PyObject_CallNoArgs(type), PyObject_CallFunction(type, "n", 8 * (capacity + 1)),
                               PyObject_CallFunction(type, "n", capacity));
        if (put(columns, name, column) < 0) return -1;
    }
    PyObject *data = PyTuple_GetItem(column, 0);
    int64_t *sizes = (int64_t *)PyByteArray_AsString(PyTuple_GetItem(column, 1));
    char *present = PyByteArray_AsString(PyTuple_GetItem(column, 2));
    if (present[position]) return refuse_repeated_field(self, PyList_GetItem(keys, position)), -1;

    Py_ssize_t end = sizes[0] + (Py_ssize_t)entry->size;
    if (end > PyByteArray_Size(data)) {
        /* Room for the rest of the batch at the rate so far, but one large member is no rate. */
        double expected = 1.125 * (double)end / (double)(position + 1) * (double)capacity;
        double most = 2.0 * (double)end + (1 << 24);
        if (PyByteArray_Resize(data, (Py_ssize_t)(expected < most ? expected : most) + 1) < 0) return -1;
    }
    memcpy(PyByteArray_AsString(data) + sizes[0], payload(self, entry), entry->size);
    sizes[0] = end;
    sizes[position + 1] = (int64_t)entry->size;
    present[position] = 1;
    return 0;
}

static int gather_row(Rows *self, const ultar_row *row, PyObject *columns, PyObject *keys, PyObject *sources, Py_ssize_t capacity) {
    PyObject *key = decode(self->batch.text + row->key_offset, row->key_bytes);
    PyObject *source = PyLong_FromUnsignedLong(row->source_index);
    int result = key && source && PyList_Append(keys, key) == 0 ? PyList_Append(sources, source) : -1;
    Py_XDECREF(key);
    Py_XDECREF(source);
    for (size_t i = entry_start(self); result == 0 && i < row->entry_end; i++)
        result = append_entry(self, columns, &self->batch.entries[i], keys, capacity);
    return result;
}

static PyObject *rows_gather(Rows *self, PyObject *args) {
    PyObject *columns, *keys, *sources;
    Py_ssize_t capacity;
    if (!PyArg_ParseTuple(args, "O!O!O!n", &PyDict_Type, &columns, &PyList_Type, &keys, &PyList_Type, &sources, &capacity))
        return NULL;
    int result = 0, was_enabled = PyGC_Disable();
    for (const ultar_row *row; result == 0 && PyList_Size(keys) < capacity && (row = upcoming(self));) {
        prefetch_next(self, row);
        result = gather_row(self, row, columns, keys, sources, capacity);
        if (result == 0) self->index++, self->delivered++;
    }
    if (was_enabled) PyGC_Enable();
    return result == 0 ? Py_NewRef(Py_None) : NULL;
}

static PyObject *rows_load(Rows *self, PyObject *address) {
    const ultar_batch *batch = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred()) return NULL;
    self->batch = batch ? *batch : (ultar_batch){0};
    self->index = 0;
    Py_RETURN_NONE;
}

static PyObject *rows_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *maker;
    if (!PyArg_ParseTuple(args, "O", &maker)) return NULL;
    Rows *self = (Rows *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->maker = Py_NewRef(maker);
    self->is_script = PyType_Check(maker) && PyType_IsSubtype((PyTypeObject *)maker, (PyTypeObject *)entries_type);
    return (PyObject *)self;
}

static void rows_free(Rows *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    for (int i = 0; i < FIELD_SLOTS; i++) {
        Py_XDECREF(self->fields[i].spelled);
        Py_XDECREF(self->fields[i].name);
    }
    for (int i = 0; i < TEMPLATE_SLOTS; i++) Py_XDECREF(self->templates[i].items);
    Py_XDECREF(self->last_keys);
    Py_XDECREF(self->maker);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* _native.pyi documents these. */
static PyMethodDef rows_methods[] = {
    {"load", (PyCFunction)rows_load, METH_O, NULL},
    {"gather", (PyCFunction)rows_gather, METH_VARARGS, NULL},
    {NULL},
};
static PyMemberDef rows_members[] = {
    {"index", T_PYSSIZET, offsetof(Rows, index), 0, NULL},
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
