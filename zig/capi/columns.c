/* See columns.h. */
#include "columns.h"

#include <string.h>

static int find_column(Field *field, PyObject *columns, Py_ssize_t capacity) {
    PyObject *column = PyDict_GetItem(columns, field->name);
    if (!column) {
        PyObject *type = (PyObject *)&PyByteArray_Type;
        column = Py_BuildValue("NNN", PyObject_CallNoArgs(type), PyObject_CallFunction(type, "n", 8 * (capacity + 1)),
                               PyObject_CallFunction(type, "n", capacity));
        if (put(columns, field->name, column) < 0) return -1;
    }
    field->column.data = PyTuple_GetItem(column, 0);
    field->column.offsets = (int64_t *)PyByteArray_AsString(PyTuple_GetItem(column, 1));
    field->column.present = PyByteArray_AsString(PyTuple_GetItem(column, 2));
    return 0;
}

/* Room for the rest of the batch at the rate so far. A few members are no rate, so it gets there in steps. */
static int grow(PyObject *data, Py_ssize_t needed_bytes, Py_ssize_t row_count, Py_ssize_t capacity) {
    double factor = 1.125 * (double)capacity / (double)row_count;
    double wanted = (double)needed_bytes * (factor < 64 ? factor : 64), most = 2.0 * (double)needed_bytes + (1 << 24);
    return PyByteArray_Resize(data, (Py_ssize_t)(wanted < most ? wanted : most) + 1);
}

static int append_entry(Rows *self, PyObject *columns, const ultar_entry *entry, PyObject *keys, Py_ssize_t capacity) {
    Py_ssize_t position = Py_SIZE(keys) - 1;
    Field *field = field_of(self, entry);
    if (!field || (!field->column.data && find_column(field, columns, capacity) < 0)) return -1;
    __auto_type column = field->column;
    if (column.present[position]) return refuse_repeated_field(self, PyList_GetItem(keys, position)), -1;

    Py_ssize_t start = column.offsets[capacity], end = start + (Py_ssize_t)entry->size;
    if (end > Py_SIZE(column.data) && grow(column.data, end, position + 1, capacity) < 0) return -1;
    /* Zig links a memcpy of its own, for the baseline CPU. This one is libc's, for the CPU at hand. */
    mempcpy(PyByteArray_AsString(column.data) + start, payload(self, entry), entry->size);
    column.offsets[position + 1] = column.offsets[capacity] = end;
    column.present[position] = 1;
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

PyObject *rows_gather(Rows *self, PyObject *args) {
    PyObject *columns, *keys, *sources;
    Py_ssize_t capacity;
    if (!PyArg_ParseTuple(args, "O!O!O!n", &PyDict_Type, &columns, &PyList_Type, &keys, &PyList_Type, &sources, &capacity))
        return NULL;
    for (int i = 0; i < FIELD_SLOTS; i++) self->fields[i].column.data = NULL;
    int result = 0, was_enabled = PyGC_Disable();
    for (const ultar_row *row; result == 0 && Py_SIZE(keys) < capacity && (row = upcoming(self));) {
        prefetch_next(self, row);
        result = gather_row(self, row, columns, keys, sources, capacity);
        if (result == 0) self->index++, self->delivered++;
    }
    if (was_enabled) PyGC_Enable();
    return result == 0 ? Py_NewRef(Py_None) : NULL;
}
