-- Plainer names in the search functions, their types and the records of indexes.

DROP VIEW IF EXISTS knn._plain_indexes;
DROP FUNCTION IF EXISTS
    knn._answer, knn._as_stored, knn._ballots, knn._call_for, knn._careful_distance, knn._center, knn._class_name,
    knn._class_weights, knn._cosine_bound, knn._count_rows, knn._described, knn._differs, knn._draw, knn._exact_formula,
    knn._exact_search, knn._factor, knn._float32_formula, knn._float_list, knn._formulas, knn._hits, knn._index_keys,
    knn._index_query, knn._index_search, knn._inline_formula, knn._is_due, knn._kept, knn._label, knn._listed,
    knn._loosely_named, knn._measured, knn._meets, knn._nearest, knn._needs, knn._neighbor_rows, knn._number_name,
    knn._number_summary, knn._over, knn._plain, knn._point_from, knn._point_of, knn._predicted, knn._query_axes,
    knn._query_number, knn._reach, knn._row_axes, knn._row_data, knn._row_point, knn._scan, knn._screened, knn._search,
    knn._search_type, knn._shortcut, knn._shrunk, knn._slack, knn._statistics_of, knn._stored_number, knn._stored_value,
    knn._tally, knn._terms, knn._times, knn._trusted, knn._typed, knn._unit, knn._variation_test, knn._vector_axes,
    knn._vector_bound, knn._voters, knn._wear_by_merge, knn._wear_indexes, knn._weighted, knn._within, knn._without;
DROP TYPE knn._call, knn._ask, knn._hit;

ALTER TABLE knn._wear RENAME TO _drift;
ALTER TABLE knn._indexes RENAME plain TO raw_signature;
ALTER TABLE knn._indexes RENAME target TO target_recall;
ALTER TABLE knn._indexes RENAME form TO key_source;
ALTER TABLE knn._indexes RENAME known TO known_codes;
ALTER TABLE knn._indexes ALTER held_out TYPE bigint;  -- now a knn._sample_hash

-- A row that a search has found, or a group of rows that share a distance and a target.
CREATE TYPE knn._candidate_row AS (
    row_ctid tid,
    id text,
    integer_id bigint,     -- the id again if it is an integer, which sorts as a number
    target text,
    distance float8,
    lower_bound float8,    -- on the distance, where the scan ordered by one
    data jsonb,
    count bigint           -- of rows
);

CREATE TYPE knn._search_options AS (
    k int,
    radius float8,         -- if set, every row within it is found, and k is not read
    predicate text,
    target_sql text,
    data_sql text,         -- what an index search reads of each row as it goes
    has_filter boolean,    -- of the caller's
    needs_float64 boolean, -- distances, even from an index on a wide vector
    shares_ties boolean,   -- all rows that tie with the k-th are found, in groups if need be
    averages boolean       -- a group needs only the mean of its targets
);

CREATE TYPE knn._search_plan AS (
    description jsonb,
    settings jsonb,
    space knn._space,
    options knn._search_options,
    index knn._indexes     -- null for the scan
);

-- Lets a client name an array of pgvector's type without knowing its schema.
CREATE DOMAIN knn._vectors AS @vector@.vector[];
