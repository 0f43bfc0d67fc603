-- The values that searches pass around.

-- A stored row that a role under row-level security has read, and hands over to be measured. Missing numbers are null.
CREATE TYPE knn._visible_row AS (row_ctid tid, id text, target text, numbers float8[], vectors @vector@.vector[], categories text[]);

ALTER TYPE knn._space
    ADD ATTRIBUTE partition_column jsonb,
    ADD ATTRIBUTE measurable text,                -- SQL for whether a row can be measured
    ADD ATTRIBUTE given_rows knn._visible_row[],  -- the scan's $7
    ADD ATTRIBUTE radius float8,                  -- weighted, of a circle or sphere that is all that is compared; distances are then arcs
    ADD ATTRIBUTE learned jsonb;                  -- see knn._learned_reference; null under any other metric

ALTER TYPE knn._point ADD ATTRIBUTE partition_key text;  -- as knn._partition_key gives it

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
    radius float8,            -- if set, every row within it is found, and k is not read
    predicate text,
    target_sql text,
    data_sql text,            -- what an index search reads of each row as it goes
    has_filter boolean,       -- of the caller's
    needs_float64 boolean,    -- distances, even from an index on a wide vector
    shares_ties boolean,      -- all rows that tie with the k-th are found, in groups if need be
    averages boolean,         -- a group needs only the mean of its targets
    voting boolean,           -- only rows with a target are searched
    encoding knn._encodings,  -- that picks candidates; null for the plain scan
    tail text[],              -- the ids of the rows that were written after its mark
    is_stored boolean,        -- the plan came from knn._fast_paths, so the generated function can run it
    private_fit jsonb         -- {uuid, settings}, if distances come from the dataset's owner function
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
