/* See row_state.h. */
#include "row_state.h"

static Field *fill_field(Rows *self, Field *field, const char *text, size_t size) {
    PyObject *name = decode(text, size);
    if (name && !self->is_script) replace(&name, PyObject_CallMethod(name, "lower", NULL));
    if (!name) return NULL;
    replace(&field->name, name);
    replace(&field->spelled, PyBytes_FromStringAndSize(text, (Py_ssize_t)size));
    if (!field->spelled) return NULL;
    field->text = PyBytes_AsString(field->spelled);
    field->column.data = NULL;
    return field;
}

/* Fields are a few bytes long, so loops are quicker than calls. */
Field *field_of(Rows *self, const ultar_entry *entry) {
    const char *text = self->batch.text + entry->field_offset;
    size_t size = entry->field_bytes, hash = 0, same = 0;
#pragma clang loop unroll(disable) vectorize(disable)
    for (size_t i = 0; i < size; i++) hash = hash * 31 + (unsigned char)text[i];
    Field *field = &self->fields[hash % FIELD_SLOTS];
    if (!field->spelled || (size_t)Py_SIZE(field->spelled) != size) return fill_field(self, field, text, size);
    while (same < size && field->text[same] == text[same]) same++;
    return same == size ? field : fill_field(self, field, text, size);
}

/* The indexer tells fields apart by the case of ASCII letters only. */
void refuse_repeated_field(Rows *self, PyObject *key) {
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

/* Another core has written the bytes, so they are asked for a row ahead. */
void prefetch_next(const Rows *self, const ultar_row *row) {
    if ((size_t)self->index + 1 >= self->batch.row_count) return;
    for (size_t i = row[0].entry_end; i < row[1].entry_end && i < row[0].entry_end + 4; i++) {
        const ultar_entry *entry = &self->batch.entries[i];
        for (size_t at = 0; entry->data && at < entry->size && at < 2048; at += 64) __builtin_prefetch(entry->data + at);
    }
}
