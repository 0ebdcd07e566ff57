/* `Rows.gather`: appends the rows of a batch to columns. */
#include "row_state.h"

PyObject *rows_gather(Rows *self, PyObject *args);
