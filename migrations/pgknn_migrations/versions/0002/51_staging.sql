-- The query that a dataset's rows are copied from, with what it takes to read it alike in any session.
CREATE TYPE knn._source AS (query text, search_path text, session_settings jsonb);

-- Rows that wait in a table of their own to become a dataset's.
CREATE TYPE knn._staged AS (
    table_name text,         -- qualified and quoted
    columns jsonb,           -- as a description lists them
    id text,
    generated_id boolean,
    notes text[],            -- for the user, on how the rows were read
    source knn._source,      -- null unless a query gave the rows
    declared_keys jsonb,     -- see knn._declared_keys
    integer_vectors text[],  -- the arrays of integers that were read as vectors
    attached text            -- set if the table is an application's own: its knn._column_signature
);

-- What a client that has the staged rows at hand computes of them, to spare Postgres the scans.
CREATE TYPE knn._row_summary AS (
    rows bigint,
    labeled bigint,        -- rows with a target
    targets float8[],      -- the distinct values of a numeric target, if they are few
    is_checked boolean,    -- no value is one that knn._check_values would refuse
    statistics jsonb
);
