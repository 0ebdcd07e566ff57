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

/* Bytes without a terminator. A "list" is a text of items that each end in NUL.
 * A "problem" is a message. If it concerns a file, these follow, each after a NUL: the cause, the
 * remedy, the offset in decimal or nothing, the path, and the errno in decimal or nothing. */
typedef struct {
    const char *data;
    size_t size;
} ultar_text;

/* This file. It is static. */
ultar_text ultar_header(void);
/* For a text that a function says is the caller's. */
void ultar_text_free(ultar_text text);

/* ---- URLs: the host's threads take tickets from a remote, and answer them ---- */

typedef struct ultar_remote ultar_remote;

typedef enum {
    ULTAR_TICKET_STAT = 0,   /* the answer has the size and the stamp; its data, if any, are the object's
                              * 16-byte id in the member cache, and that cache's folder */
    ULTAR_TICKET_READ = 1,   /* the data are the wanted parts, as offsets and sizes in u64, if not all is */
    ULTAR_TICKET_PUT = 2,    /* the data are the content */
    ULTAR_TICKET_UPLOAD = 3, /* the data are the path of a local file with the content */
    ULTAR_TICKET_LIST = 4,   /* the answer is a list of the names below the folder, relative to it */
    ULTAR_TICKET_REMOVE = 5,
    ULTAR_TICKET_KEEP = 6    /* a read that a route has served, for the cache; its bytes follow its parts */
} ultar_ticket_kind;

typedef struct {
    uint64_t id;
    uint32_t kind; /* of ultar_ticket_kind */
    uint64_t offset;
    uint64_t size;
    size_t url_bytes;
    ultar_text text; /* the URL and then the data; it is the caller's */
} ultar_ticket;

typedef struct {
    uint64_t request_count;
    uint64_t fetched_bytes;
    uint64_t hit_count;
} ultar_cost;

typedef struct {
    uint16_t error_number; /* ENOENT for an absent object, ESTALE for a replaced one, or any other */
    uint64_t size;
    uint64_t stamp; /* it differs for each version of an object */
    ultar_cost cost;
} ultar_answer;

/* An option of libcurl's easy handles. Its number tells which of the values it takes. */
typedef struct {
    int option;
    long number;
    const char *text;
} ultar_http_option;

typedef struct {
    int code; /* a CURLcode; a body that does not fit gives CURLE_WRITE_ERROR */
    uint16_t status;
    size_t body_bytes;
    size_t head_bytes;
    char head[16384]; /* the status line and the headers of the last answer */
} ultar_reply;

/* While the process's first thread waits for a server, it calls this now and then. True cancels the
 * wait, and the call then fails or does less than it should. So it must stay true until that has returned. */
void ultar_set_interrupt_check(bool (*check)(void));
/* Null if memory is short. It must outlive all that it is given to. Any thread may use it. */
ultar_remote *ultar_remote_new(void);
/* Lets a forked child use it, by forgetting all that the parent had under way. */
void ultar_remote_reset(ultar_remote *remote);
/* Call it once, before the next two. `library_path` is linked to libcurl, which has been initialized. */
ultar_status ultar_remote_connect(ultar_remote *remote, const char *library_path, const ultar_http_option *options, size_t count,
                                  uint64_t silence_ms_max, size_t transfer_count_max);
/* Makes one GET, and waits for it. `request` is a list: the address, and then each line of the header.
 * The lines ":proxy URL" and ":authorities PATH" set those options; if any request has them, all must.
 * `range` is an offset and a size, or null. */
ultar_status ultar_remote_get(ultar_remote *remote, ultar_text request, const uint64_t *range, char *body, size_t size, ultar_reply *reply);
/* For that long, reads of the URL are tried with this request before they become tickets. An answer
 * counts if it has the range, this size and, unless the tag is empty, this ETag. */
void ultar_remote_grant(ultar_remote *remote, ultar_text url, ultar_text request, ultar_text tag, uint64_t object_bytes, uint32_t milliseconds);
/* How many unwanted bytes are worth fetching to save a request; 0 unless requests are limited. */
void ultar_remote_set_cost(ultar_remote *remote, uint64_t bytes);
/* While it waits, the thread serves the reads that the member cache can answer. */
ultar_status ultar_remote_take(ultar_remote *remote, uint32_t milliseconds, ultar_ticket *ticket);
/* False once a ticket has been cancelled. It then needs no answer. */
bool ultar_remote_is_wanted(ultar_remote *remote, uint64_t id);
/* After an error, the data are its cause, "; " and the remedy. */
void ultar_remote_answer(ultar_remote *remote, uint64_t id, const ultar_answer *answer, const char *data, size_t size);
/* Cancels every ticket from now on, and has `ultar_remote_take` give ULTAR_STOPPED. */
void ultar_remote_close(ultar_remote *remote);
void ultar_remote_free(ultar_remote *remote);
/* Reads members from the cache, end to end into `data`, and says which were there. `description` is
 * as in the answer to a stat, and `parts` has an offset and a size for each. */
void ultar_cache_read(ultar_text description, const uint64_t *parts, size_t part_count, char *data, bool *hits);

/* ---- Names ---- */

typedef enum { ULTAR_NAME_NO_FIELD = -1, ULTAR_NAME_LITTER = -2, ULTAR_NAME_RESERVED = -3 } ultar_name_fault;

/* The length of a member's key, after which come one byte and its field; or an ultar_name_fault.
 * The rule is 0 for first-dot, 1 for last-dot and 2 for folder. */
int64_t ultar_name_key_bytes(const char *name, size_t name_bytes, uint8_t key_rule);
/* Whether the indexer writes files of this name. */
bool ultar_name_is_index(const char *name, size_t name_bytes);
/* The list of what a pattern's braces stand for, which is the caller's. */
ultar_status ultar_braces_expand(ultar_text pattern, ultar_text *names);
/* From a list of meta rules, a list of each query's field and then that query. It is the caller's. */
ultar_status ultar_rules_expand(ultar_text rules, ultar_text *pairs);
/* What a meta rule's query takes from a payload, as JSON. It is the caller's. */
ultar_status ultar_rules_select(ultar_text payload, ultar_text query, ultar_text *value);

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
    ULTAR_OUTCOME_DAMAGED_INDEX = 8,
    ULTAR_OUTCOME_UNAVAILABLE = 9
} ultar_outcome;

/* An index keeps those of its options that are not given. */
typedef struct {
    ultar_text inputs;     /* a list */
    ultar_text meta_rules; /* a list */
    ultar_text out_dir;    /* empty for none */
    ultar_text base;       /* the folder that out_dir mirrors; empty to derive it */
    ultar_text mode;       /* update, refresh, force, inspect or delegate */
    ultar_text fmt;
    ultar_text group; /* empty if not given */
    ultar_text key_rule; /* the same */
    ultar_text io;
    ultar_remote *remote; /* null if no path is a URL */
    uint32_t queue_depth;
    uint32_t part_number;
    uint32_t part_count;
    bool has_part;
    bool has_meta_rules;
    int8_t salvage; /* -1 if not given */
    int8_t checksums;
    bool ignores_manifest; /* when inspecting */
    bool keys;
    bool is_literal; /* no input is a folder or a pattern */
    bool keeps_manifests;
} ultar_index_options;

typedef struct {
    uint64_t bytes;
    uint64_t row_count;
    uint64_t digest;
    uint64_t payload_digest; /* 0 if it is not known */
    uint64_t may_be_cut;
    uint64_t key_rule;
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
/* When delegating: the shards to have indexed. Post the outcome of each once, and then wait. */
ultar_status ultar_indexer_pending(ultar_indexer *indexer, ultar_shards *shards);
ultar_status ultar_indexer_post(ultar_indexer *indexer, size_t pending_index, uint8_t outcome, const ultar_facts *facts);
/* Returns how many shards are finished, of those that need work. */
size_t ultar_indexer_progress(const ultar_indexer *indexer, size_t *shard_count);
/* Call until it gives something other than ULTAR_TIMEOUT. */
ultar_status ultar_indexer_wait(ultar_indexer *indexer, uint32_t milliseconds, ultar_shards *shards);
/* A list of sentences about the inputs, as against any one shard. */
ultar_status ultar_indexer_warnings(ultar_indexer *indexer, ultar_text *warnings);
/* After the wait: why a key index could not be brought up to date, if so. */
ultar_status ultar_indexer_keys_failure(const ultar_indexer *indexer, ultar_text *problem);
/* The JSON report of one of those shards. It lives until the next call. */
ultar_status ultar_indexer_report(ultar_indexer *indexer, size_t shard_index, ultar_text *json);
/* The problem of one of those shards; empty if it has none. */
ultar_text ultar_indexer_problem(const ultar_indexer *indexer, size_t shard_index);
/* Cancels what is unfinished. */
void ultar_indexer_free(ultar_indexer *indexer);

/* Parses a list of `ultar-index`'s arguments into a list of: a JSON object of the options that are no
 * texts, the --out-dir, the inputs and the meta rules. It is empty after --help or --version. That,
 * or the problem, is the caller's. */
ultar_status ultar_command_parse(ultar_text words, ultar_text *settings);
/* Prints a finished run, which took that long, as `ultar-index` does. Returns whether all went well. */
bool ultar_command_report(ultar_indexer *indexer, bool json, bool quiet, uint64_t milliseconds);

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
    uint64_t first_slot; /* the calls use it for themselves */
} ultar_source;

/* The row at a position of an epoch; UINT64_MAX if the order is invalid or has no such position. */
uint64_t ultar_order_at(const ultar_order *order, uint64_t epoch, uint64_t position);
/* Replaces places, which count on through the epochs, by their rows. The inverse takes a row plus the
   place at which an epoch starts, and gives the row's place in that epoch. */
ultar_status ultar_order_map(const ultar_order *order, bool is_inverse, uint64_t *numbers, size_t count);
/* Fills rows[i] with the row at position first + i * step of the sources' blend. */
ultar_status ultar_blend_rows(ultar_source *sources, size_t source_count, uint64_t seed, uint64_t first,
                              uint64_t step, uint64_t *rows, size_t row_count);
/* Fills places[i] with how many rows of source i come before the position. */
ultar_status ultar_blend_places(ultar_source *sources, size_t source_count, uint64_t seed, uint64_t position,
                                uint64_t *places);

typedef enum { ULTAR_PLAN_BINS, ULTAR_PLAN_PADDED, ULTAR_PLAN_BUCKETS } ultar_plan;

/* Groups rows by their lengths, within limits[0]; or by their buckets, which are places in `limits`.
 * `order` gets the rows' places. `groups` has twice the room, and gets a start and a stop in it for each. */
ultar_status ultar_plan_cut(ultar_plan plan, const double *values, uint32_t row_count, const double *limits, size_t limit_count,
                            uint64_t key, uint32_t *order, uint32_t *groups, size_t *group_count);

/* ---- Pictures ---- */

/* Its rows lie side by side, with three bytes for each pixel. */
typedef struct {
    void *data;
    uint32_t width, height;
} ultar_picture;

/* Where the first pixel starts and the last ends. Reversed, it mirrors. */
typedef struct {
    double from, to;
} ultar_span;

/* Fills `target` with a box of `source`, antialiased. It keeps no pointer. */
ultar_status ultar_resize(const ultar_picture *source, const ultar_span *across, const ultar_span *down, const ultar_picture *target);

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
    ultar_cost cost;
    uint64_t used_bytes;
    uint64_t index_request_count;
    /* How many rows a shuffled loader would like to be given ahead, to read its indexes less often. */
    uint64_t wanted_ahead_count;
} ultar_stats;

/* What to read of a row's first member. In a token pair it may run on through the rows of its block. */
typedef struct {
    uint64_t start;
    uint64_t bytes;
    uint64_t number;
    uint8_t column;
    uint8_t item_bytes; /* if not 0, the field "#marks" has a byte for each item: 1 where a document starts */
    bool opens_document;
    bool skips_headers;
} ultar_slice;

/* Null if memory is short. A catalog must not change once a loader has it, and must outlive it. */
ultar_catalog *ultar_catalog_new(void);
/* Takes count, paths, index_paths and facts of `shards`. `fields` is a list, or null for all.
 * `renames` lists fields, each followed by its new name; of those with one new name, a row gives its
 * first. With `has_own_keys`, these rows are joined to rows with other keys.
 * Unless `packs_folder` is empty, the indexes are placed ones, and payloads are read from there. */
ultar_status ultar_catalog_add(ultar_catalog *catalog, const ultar_shards *shards, const ultar_text *fields,
                               ultar_text renames, bool has_own_keys, bool is_sliced, ultar_text packs_folder, ultar_remote *remote);
void ultar_catalog_free(ultar_catalog *catalog);

/* Whether to read past the page cache what it does not have already: never, always, or only on NFS and FUSE. */
typedef enum { ULTAR_CACHING_KEEP, ULTAR_CACHING_BYPASS, ULTAR_CACHING_BYPASS_REMOTE } ultar_caching;

/* Without a catalog, a script gives the rows. With no threads, `ultar_loader_next` reads by
 * itself. `problem` is static. One thread at a time may call the functions of a loader. */
ultar_status ultar_loader_new(const ultar_catalog *catalog, ultar_text io, uint64_t budget_bytes, uint32_t thread_count,
                              bool is_shuffled, ultar_caching caching, ultar_loader **loader, ultar_text *problem);
/* With `together`, the rows are planned as one, as far as the budget allows. A sample may have
 * several rows with one key as its parts, and takes each field from the first that has it. Bit 63
 * says that another part follows, and bit 62 that this one is not the sample's source. */
ultar_status ultar_loader_push(ultar_loader *loader, const uint64_t *rows, size_t row_count, bool together);
/* One for each row of shards that were added with `is_sliced`, before that row is pushed. A sample's
 * slices of one column must follow each other, and become one field, such as "#0". Its key is the first
 * slice's number; or if it begins with whole rows, that number is the field "#number". */
ultar_status ultar_loader_push_slices(ultar_loader *loader, const ultar_slice *slices, size_t count);
/* Lets payloads of `size_min` bytes or more be read straight into the caller's memory. For some
 * that are yet to be read it calls `allocate`, which may give null, and must not call the loader.
 * The result becomes the entry's `data`, and must stay until its batch is given or the loader stopped. */
void ultar_loader_offer_destinations(ultar_loader *loader, size_t size_min, char *(*allocate)(void *context, size_t size), void *context);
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

/* ---- Listing: what the indexes say, with no read of a shard ---- */

typedef struct ultar_lister ultar_lister;

typedef struct {
    const uint64_t *items;
    size_t count;
} ultar_numbers;

typedef struct {
    ultar_numbers rows; /* with null items, that many rows from first_row on */
    uint64_t first_row;
    ultar_numbers seeds; /* for hashes */
    ultar_text query;    /* for values; empty for none */
    bool keys;
    bool layout;  /* for starts, ends, fields and the counts */
    bool members; /* for those, and the member columns */
    bool sizes;
} ultar_wants;

typedef struct {
    ultar_text keys;              /* a list */
    ultar_text values;            /* JSON values between commas */
    ultar_text fields;            /* a list, as spelled; some may have a count of 0 */
    ultar_numbers hashes;         /* of each key with each seed */
    ultar_numbers starts;         /* of each row's first header block */
    ultar_numbers ends;           /* of each row's last padded payload */
    ultar_numbers field_counts;   /* of each field's members */
    ultar_numbers field_bytes;    /* of their payloads */
    ultar_numbers member_ends;    /* where each row's members stop in the columns below */
    ultar_numbers member_fields;  /* positions in fields */
    ultar_numbers member_starts;  /* of the headers before the payload */
    ultar_numbers member_offsets; /* of the payload */
    ultar_numbers member_sizes;
    ultar_numbers member_checksums; /* all ones where the index has none */
    ultar_numbers sizes;     /* of each row's first payload that is to be read; all ones if it has none */
    uint64_t link_count;     /* members that are hard links */
    uint64_t gap_count;      /* members that start after the end of the one listed before, in one shard */
    uint64_t backward_count; /* and those that start before it */
    uint64_t deflated_count; /* with `members`, those of a zip that can only be read from their start */
} ultar_listing;

/* One thread at a time may use a lister. What a call gives lives until the next. */
ultar_status ultar_lister_new(const ultar_catalog *catalog, ultar_text io, ultar_lister **lister, ultar_text *problem);
ultar_status ultar_lister_list(ultar_lister *lister, const ultar_wants *wants, ultar_listing *listing, ultar_text *problem);
/* The summary of a shard's index as JSON, null for the older formats; or else the problem. */
ultar_status ultar_lister_summary(ultar_lister *lister, size_t shard_index, ultar_text *json);
/* The bytes that follow that summary, if any; or else the problem. */
ultar_status ultar_lister_annex(ultar_lister *lister, size_t shard_index, ultar_text *annex);
/* This one does read shards: it compares the size and the end of each with its index. */
ultar_status ultar_lister_check(ultar_lister *lister, size_t first_shard, size_t shard_count, ultar_text *problem);
void ultar_lister_free(ultar_lister *lister);

typedef struct {
    const char *name;
    size_t name_bytes;
    const char *data;
    const uint64_t *offsets; /* row i lies from offsets[i] to offsets[i + 1] */
    const char *present;
} ultar_column;

/* Turns a table, whose first column has the keys, into bare members and their index, which is the
 * caller's. `cells` has room for the bytes of the other columns. */
ultar_status ultar_cells_encode(size_t row_count, const ultar_column *columns, size_t column_count, char *cells,
                                size_t cells_bytes, ultar_text *index, ultar_facts *facts);

/* ---- Finding keys ---- */

typedef struct ultar_finder ultar_finder;

typedef struct {
    size_t segment_count;
    uint64_t bucket_count;
    uint64_t bytes;
    size_t uncovered_count; /* of shards, less copies */
    size_t first_uncovered;
} ultar_cover;

typedef struct {
    uint64_t key_index;
    uint64_t row;
} ultar_match;

/* Add key indexes until no shard is uncovered. Then any number of threads may find keys. The texts
 * that a finder gives, problems included, are the caller's. That of `ultar_finder_new` is static. */
ultar_status ultar_finder_new(const ultar_catalog *catalog, ultar_text io, ultar_finder **finder, ultar_text *problem);
/* `list` is the content of the ultar.keys in `folder`, which ends in a slash. */
ultar_status ultar_finder_add(ultar_finder *finder, ultar_text folder, ultar_text list, ultar_text *problem);
ultar_cover ultar_finder_cover(const ultar_finder *finder);
/* The one row with this key. If it is -1, `ultar_finder_find` tells why. */
int64_t ultar_finder_row(ultar_finder *finder, const char *key, size_t key_bytes);
/* Looks in one shard, or with -1 in all. The result is an ordered array of ultar_match, or the problem. */
ultar_status ultar_finder_find(ultar_finder *finder, ultar_text keys, int64_t shard_index, ultar_text *result);
/* Reads those buckets, of all segments together, and checks them. */
ultar_status ultar_finder_verify(ultar_finder *finder, uint64_t start, uint64_t end, ultar_text *problem);
void ultar_finder_free(ultar_finder *finder);

/* ---- Stores ---- */

/* Fills `ends` with where the chunks of the data end, and returns their count. Unless the data are
 * the last, what follows the last end must be given again. */
size_t ultar_chunk_cut(const char *data, size_t size, bool is_last, uint64_t *ends, size_t end_count_max);
uint32_t ultar_chunk_check(const char *data, size_t size);
/* `placements` is an array of `Placement` in placed.zig. The placed index is the caller's. */
ultar_status ultar_index_place(ultar_text index, ultar_text placements, ultar_text *placed);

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
ultar_status ultar_script_new(ultar_loader *loader, ultar_remote *remote, uint64_t first, uint64_t step,
                              ultar_script **script, ultar_text *problem);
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
