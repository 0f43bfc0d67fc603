-- Columns: their descriptions, and SQL for their values.

-- The type under any domains.
CREATE OR REPLACE FUNCTION knn._base_type(type oid, modifier int, OUT base regtype, OUT base_modifier int)
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE under (oid, modifier, depth) AS (
        SELECT type, modifier, 0
        UNION ALL SELECT t.typbasetype, t.typtypmod, depth + 1 FROM under JOIN pg_type t USING (oid) WHERE t.typtype = 'd'
    )
    SELECT oid::regtype, modifier FROM under ORDER BY depth DESC LIMIT 1;
END;

-- A relation's columns as a description lists them, given the user's name for each.
CREATE OR REPLACE FUNCTION knn._columns_of(relation regclass, names text[]) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'name', names[a.attnum], 'stored', a.attname, 'sql_type', format_type(a.atttypid, a.atttypmod),
        'type', coalesce(known.type, 'text'), 'base_type', CASE t.typtype WHEN 'e' THEN 'enum' ELSE t.typname END,
        'kind', CASE WHEN known.type IN ('integer', 'float') THEN 'number'
                     WHEN known.type IN ('date', 'timestamp', 'timestamptz') THEN 'date'
                     WHEN known.type = 'vector' THEN 'vector'
                     WHEN known.type IS NULL THEN 'other' ELSE 'category' END,
        'dims', CASE known.type WHEN 'vector' THEN base_modifier ELSE 0 END) ORDER BY a.attnum), '[]')
    FROM pg_attribute a, knn._base_type(a.atttypid, a.atttypmod) JOIN pg_type t ON t.oid = base, LATERAL (
        SELECT CASE
            WHEN base = ANY ('{int2,int4,int8}'::regtype[]) THEN 'integer'
            WHEN base = ANY ('{float4,float8,numeric}'::regtype[]) THEN 'float'
            WHEN base = 'bool'::regtype THEN 'boolean'
            WHEN base = ANY ('{date,timestamp,timestamptz}'::regtype[]) THEN t.typname::text
            WHEN t.typname = 'vector' AND base_modifier > 0 THEN 'vector'
            WHEN t.typcategory IN ('S', 'E') OR t.typname IN ('uuid', 'char')
                 OR (t.typname = 'bit' AND base_modifier = 1) THEN 'text'
        END AS type
    ) known
    WHERE a.attrelid = relation AND a.attnum > 0
$$;

CREATE OR REPLACE FUNCTION knn._column_names(columns jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN knn._names(jsonb_path_query_array(columns, '$[*].name'));

CREATE OR REPLACE FUNCTION knn._named_column(description jsonb, name text) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN jsonb_path_query_first(description, '$.columns[*] ? (@.name == $name)', jsonb_build_object('name', name));

-- The column that is the 'id' or the 'target'.
CREATE OR REPLACE FUNCTION knn._column_in_role(description jsonb, role text) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN knn._named_column(description, description ->> role);

-- In words, the role that keeps a column from being a feature. Null if it has none.
CREATE OR REPLACE FUNCTION knn._role_of(description jsonb, col jsonb) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE col -> 'name' WHEN description -> 'id' THEN 'id' WHEN description -> 'target' THEN 'target'
                          WHEN description -> 'partition_by' THEN 'partition column' END;

CREATE OR REPLACE FUNCTION knn._feature_columns(description jsonb) RETURNS SETOF jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT col FROM jsonb_array_elements(description -> 'columns') col
    WHERE col ->> 'name' IN (SELECT jsonb_array_elements_text(description -> 'features'))
$$;

-- SQL for a column of the row `r`, or for its id.
CREATE OR REPLACE FUNCTION knn._field(col jsonb) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN knn._id_sql(col, 'r.');

-- SQL for the features of the row `r`, as one value.
CREATE OR REPLACE FUNCTION knn._feature_row(description jsonb) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN 'ROW(' || array_to_string(ARRAY(SELECT knn._field(knn._feature_columns(description))), ', ') || ')';

CREATE OR REPLACE FUNCTION knn._vector_bytes(vector @vector@.vector) RETURNS bytea LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN @vector@.vector_send(vector);

-- NaN sorts above every number, so the upper bound catches it.
CREATE OR REPLACE FUNCTION knn._is_unusable(value float8) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN abs(value) > @max_magnitude@::float8;

-- A numeric may also be too small to become a float.
CREATE OR REPLACE FUNCTION knn._is_unusable(value numeric) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN abs(value) > @max_magnitude@ OR (value <> 0 AND abs(value) < 5e-324);
