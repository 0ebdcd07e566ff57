/* Ultar's C interface. cffi and LuaJIT both parse this file without its preprocessor lines, so it
 * keeps to plain declarations.
 *
 * A pointer that is passed in is only read during the call, unless the function says otherwise.
 * No handle survives a fork: a child must neither use nor free those of its parent. */
#ifndef ULTAR_H
#define ULTAR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    ULTAR_OK = 0,
    ULTAR_END = 1,
    ULTAR_TIMEOUT = 2,
    ULTAR_OUT_OF_MEMORY = 3,
    ULTAR_INVALID = 4,
    ULTAR_UNAVAILABLE = 5,
    ULTAR_DAMAGED_SHARD = 6,
    ULTAR_DAMAGED_INDEX = 7,
    ULTAR_STALE_INDEX = 8,
    ULTAR_STOPPED = 9
} ultar_status;

/* Bytes without a terminator. A "list" is a text of items that each end in NUL. */
typedef struct {
    const char *data;
    size_t size;
} ultar_text;

/* This file. It is static. */
ultar_text ultar_header(void);

/* ---- Indexing ---- */

typedef struct ultar_indexer ultar_indexer;

typedef enum {
    ULTAR_OUTCOME_INDEXED = 1,
    ULTAR_OUTCOME_CURRENT = 2,
    ULTAR_OUTCOME_UNREADABLE = 3,
    ULTAR_OUTCOME_DAMAGED_SHARD = 4,
    ULTAR_OUTCOME_UNWRITABLE = 5,
    ULTAR_OUTCOME_MISSING_INDEX = 6,
    ULTAR_OUTCOME_STALE_INDEX = 7,
    ULTAR_OUTCOME_DAMAGED_INDEX = 8
} ultar_outcome;

typedef struct {
    ultar_text inputs;     /* a list */
    ultar_text meta_rules; /* a list */
    ultar_text out_dir;    /* empty for none */
    ultar_text base;       /* the folder that out_dir mirrors; empty to derive it */
    ultar_text mode;       /* update, force or inspect */
    ultar_text fmt;
    ultar_text group;
    ultar_text io;
    uint32_t queue_depth;
    uint32_t part_number;
    uint32_t part_count;
    bool has_part;
    bool salvage;
    bool ignores_manifest; /* when inspecting */
} ultar_index_options;

typedef struct {
    uint64_t bytes;
    uint64_t row_count;
    uint64_t digest;
} ultar_facts;

typedef struct {
    size_t count;
    ultar_text paths;       /* a list */
    ultar_text index_paths; /* a list */
    const ultar_facts *facts;
    const uint8_t *outcomes; /* of ultar_outcome */
    ultar_text base;
} ultar_shards;

/* Null if memory is short. Texts and arrays from an indexer live until it is freed. */
ultar_indexer *ultar_indexer_new(void);
/* Call once. Work goes on in threads of its own. */
ultar_status ultar_indexer_start(ultar_indexer *indexer, const ultar_index_options *options, ultar_text *problem);
/* Call until it gives something other than ULTAR_TIMEOUT. */
ultar_status ultar_indexer_wait(ultar_indexer *indexer, uint32_t milliseconds, ultar_shards *shards);
/* The JSON report of one of those shards. It lives until the next call. */
ultar_status ultar_indexer_report(ultar_indexer *indexer, size_t shard_index, ultar_text *json);
/* Cancels what is unfinished. */
void ultar_indexer_free(ultar_indexer *indexer);

/* ---- Orders ---- */

typedef enum { ULTAR_SHUFFLE_NONE = 0, ULTAR_SHUFFLE_ROWS = 1, ULTAR_SHUFFLE_BLOCKS = 2 } ultar_shuffle;

typedef struct {
    uint64_t row_count;
    uint64_t seed;
    uint32_t shuffle; /* of ultar_shuffle */
    uint32_t run_rows;
    uint32_t lane_count;
    uint32_t lane_runs;
} ultar_order;

typedef struct {
    ultar_order order;
    uint64_t first_row; /* the catalog's number for its row 0 */
    uint64_t place;     /* how many of its rows came before position 0 */
    uint64_t weight;
} ultar_source;

/* The row at a position of an epoch; UINT64_MAX if the order is invalid or has no such position. */
uint64_t ultar_order_at(const ultar_order *order, uint64_t epoch, uint64_t position);
/* Fills rows[i] with the row at position first + i * step of the sources' blend. */
ultar_status ultar_blend_rows(const ultar_source *sources, size_t source_count, uint64_t seed, uint64_t first,
                              uint64_t step, uint64_t *rows, size_t row_count);
/* Fills places[i] with how many rows of source i come before the position. */
ultar_status ultar_blend_places(const ultar_source *sources, size_t source_count, uint64_t seed, uint64_t position,
                                uint64_t *places);

/* ---- Reading ---- */

typedef struct ultar_catalog ultar_catalog;
typedef struct ultar_loader ultar_loader;

typedef struct {
    size_t key_offset; /* in the batch's text */
    size_t key_bytes;
    size_t entry_end;      /* its entries start where those of the row before end */
    uint32_t source_index; /* of its shard in the catalog */
    uint32_t failure;      /* not 0 if it could not be read; its entries are then void */
} ultar_row;

typedef struct {
    size_t field_offset; /* in the batch's text */
    size_t field_bytes;
    const char *data; /* null if the bytes follow the field in the text */
    size_t size;
} ultar_entry;

typedef struct {
    size_t row_count;
    const ultar_row *rows;
    const ultar_entry *entries;
    const char *text;
} ultar_batch;

typedef struct {
    uint64_t read_count;
    uint64_t read_bytes;
    uint64_t used_bytes;
} ultar_stats;

/* Null if memory is short. A catalog must not change once a loader has it, and must outlive it. */
ultar_catalog *ultar_catalog_new(void);
/* Takes count, paths, index_paths and facts of `shards`. `fields` is a list, or null for all. */
ultar_status ultar_catalog_add(ultar_catalog *catalog, const ultar_shards *shards, const ultar_text *fields);
void ultar_catalog_free(ultar_catalog *catalog);

/* Without a catalog, a script gives the rows. With no threads, `ultar_loader_next` reads by
 * itself. `bypasses_cache` reads directly from NFS and FUSE what is not cached already.
 * `problem` is static. One thread at a time may call the functions of a loader. */
ultar_status ultar_loader_new(const ultar_catalog *catalog, ultar_text io, uint64_t budget_bytes, uint32_t thread_count,
                              bool bypasses_cache, ultar_loader **loader, ultar_text *problem);
/* With `together`, the rows are planned as one, as far as the budget allows. */
ultar_status ultar_loader_push(ultar_loader *loader, const uint64_t *rows, size_t row_count, bool together);
/* The batch lives until the next call of this function or of `ultar_loader_stop`. ULTAR_END
 * follows a script's last; with a catalog, the caller counts the rows that it has pushed. */
ultar_status ultar_loader_next(ultar_loader *loader, uint32_t milliseconds, ultar_batch *batch);
/* Why a row of the current batch has failed. The message lives as long as the batch. */
ultar_status ultar_loader_failure(const ultar_loader *loader, size_t row_index, ultar_text *message);
ultar_stats ultar_loader_stats(ultar_loader *loader);
/* Frees its threads, files and buffers, and its script's. The script's calls give ULTAR_STOPPED. */
void ultar_loader_stop(ultar_loader *loader);
/* Its script must have ended. */
void ultar_loader_free(ultar_loader *loader);

/* ---- Scripts: all of these are called on the script's own thread. ---- */

typedef struct ultar_script ultar_script;

typedef struct {
    ultar_text field; /* with its dot */
    uint64_t offset;  /* of the payload, from the row's offset */
    uint64_t size;
} ultar_member;

typedef struct {
    ultar_text key;
    uint64_t offset;
    size_t member_count;
    const ultar_member *members;
    ultar_text metadata; /* a msgpack map; empty without meta rules */
} ultar_index_row;

typedef enum {
    ULTAR_TOKEN_NIL = 0,
    ULTAR_TOKEN_BOOLEAN = 1,
    ULTAR_TOKEN_UINT = 2,
    ULTAR_TOKEN_INT = 3,
    ULTAR_TOKEN_FLOAT = 4,
    ULTAR_TOKEN_TEXT = 5,
    ULTAR_TOKEN_ARRAY = 6,
    ULTAR_TOKEN_MAP = 7
} ultar_token_kind;

typedef struct {
    uint32_t kind;   /* of ultar_token_kind */
    uint64_t number; /* a boolean, a count, or an integer in two's complement */
    double real;
    ultar_text text;
} ultar_token;

/* The loader owns its one script. Only rows first, first + step, ... are read and delivered. */
ultar_status ultar_script_new(ultar_loader *loader, uint64_t first, uint64_t step, ultar_script **script, ultar_text *problem);
/* The message of the latest call that failed. This, like all that a script's functions give,
 * lives until its next call. */
ultar_text ultar_script_problem(const ultar_script *script);
ultar_status ultar_script_open_file(ultar_script *script, const char *path, size_t path_bytes, size_t *file);
ultar_status ultar_script_close_file(ultar_script *script, size_t file);
ultar_status ultar_script_add_entry(ultar_script *script, size_t file, const char *key, size_t key_bytes, uint64_t offset,
                                    uint64_t size);
ultar_status ultar_script_add_bytes(ultar_script *script, const char *key, size_t key_bytes, const char *data, size_t size);
/* Waits while the budget is full. */
ultar_status ultar_script_finish_row(ultar_script *script);
ultar_status ultar_script_open_index(ultar_script *script, const char *path, size_t path_bytes, size_t *index,
                                     uint64_t *row_count);
ultar_status ultar_script_index_row(ultar_script *script, size_t index, uint64_t row_index, ultar_index_row *row);
/* The names in a folder, as a sorted list. */
ultar_status ultar_script_list(ultar_script *script, const char *path, size_t path_bytes, ultar_text *names);
/* No more rows will come. Returns how many it has finished, delivered or not. */
uint64_t ultar_script_complete(ultar_script *script);
/* Takes one msgpack token off the front of `rest`. */
ultar_status ultar_token_next(ultar_text *rest, ultar_token *token);

#endif
