-- Row ids. An id is a column of integers or text. Any other primary key, of several columns or of another type, is
-- described as one more column, which lists the key's own as its `parts`. Its value is the text that Postgres prints
-- for the key, such as (7,red) or 2024-12-31, whatever the session's settings.

-- The columns of a table's primary key, in the key's order. Empty if it has none.
CREATE OR REPLACE FUNCTION knn._key_columns(relation regclass) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT attname FROM pg_catalog.pg_constraint, unnest(conkey) WITH ORDINALITY part (number, place), pg_catalog.pg_attribute
                 WHERE conrelid = relation AND contype = 'p' AND attrelid = relation AND attnum = number ORDER BY place);
END $$;

-- The id column for a key, given the table's columns. With `is_apart`, the key's own column has another role.
CREATE OR REPLACE FUNCTION knn._id_column(columns jsonb, key text[], is_apart boolean DEFAULT false) RETURNS jsonb
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT CASE WHEN count(*) = 1 AND bool_and(is_plain) AND NOT is_apart THEN jsonb_agg(col) -> 0 ELSE jsonb_build_object(
        'name', '(' || array_to_string(key, ', ') || ')', 'stored', '_knn_id', 'type', 'text', 'base_type', 'text',
        'sql_type', 'text', 'kind', 'category', 'dims', 0, 'parts', key, 'prints_alike', bool_and(is_plain)) END
    FROM jsonb_array_elements(columns) col, LATERAL (SELECT col ->> 'type' IN ('integer', 'text') AND col ->> 'kind' <> 'other') _ (is_plain)
    WHERE col ->> 'stored' = ANY (key) HAVING count(*) > 0
$$;

CREATE OR REPLACE FUNCTION knn._key_sql(id jsonb, prefix text) RETURNS text LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    RETURN (SELECT format(CASE WHEN id -> 'prints_alike' = 'true' THEN '%s::text' ELSE 'knn._as_text(%s)' END,
                          format(CASE count(*) WHEN 1 THEN '%s' ELSE 'ROW(%s)' END, string_agg(prefix || quote_ident(part), ', ')))
            FROM jsonb_array_elements_text(id -> 'parts') part);
END $$;

-- SQL for a row's id, as an integer or as something that casts to text. `prefix` is an alias with its dot.
CREATE OR REPLACE FUNCTION knn._id_sql(id jsonb, prefix text DEFAULT '') RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN id ? 'parts' THEN knn._key_sql(id, prefix) ELSE prefix || quote_ident(id ->> 'stored') END;

-- The values in the text of a composite id. Null unless it is one, with so many of them.
CREATE OR REPLACE FUNCTION knn._id_parts(id text, parts int) RETURNS text[] LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN CASE WHEN parts = 1 THEN ARRAY[id] WHEN id LIKE '(%)' THEN (
    SELECT array_agg(coalesce(found[2], regexp_replace(found[1], E'[\\\\"](.)', E'\\1', 'g')))
    FROM regexp_matches(substr(id, 2, length(id) - 2) || ',', E'(?:"((?:[^"\\\\]|\\\\.|"")*)"|([^,"]*)),', 'g') found
    HAVING count(*) = parts) END;

-- SQL for whether a row's id is among `ids`, which is SQL for an array of text. The primary key's index serves it.
CREATE OR REPLACE FUNCTION knn._id_test(relation regclass, id jsonb, ids text, prefix text DEFAULT '') RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT CASE count(*) WHEN 1 THEN format('%s = ANY ((%s)::text[]::%s[])', min(field), ids, min(type))
               ELSE format('(%s) IN (SELECT %s FROM unnest((%s)::text[]) _knn_given, knn._id_parts(_knn_given, %s) _knn_parts)',
                           string_agg(field, ', ' ORDER BY place), string_agg(format('_knn_parts[%s]::%s', place, type), ', ' ORDER BY place),
                           ids, count(*)) END
        FROM jsonb_array_elements_text(coalesce(id -> 'parts', jsonb_build_array(id -> 'stored'))) WITH ORDINALITY part (stored, place)
        JOIN pg_catalog.pg_attribute ON attrelid = relation AND attname = stored::name,
            knn._base_type(atttypid, atttypmod), concat(prefix, quote_ident(stored)) field,
            -- With no length, to which a cast would cut a longer value.
            format_type(CASE WHEN base IN ('int2'::regtype, 'int4') THEN 'int8' ELSE base END, -1) type);
END $$;

-- The same for one id.
CREATE OR REPLACE FUNCTION knn._has_id_sql(relation text, id jsonb, value text) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN id ? 'parts' THEN knn._id_test(relation::regclass, id, quote_literal(ARRAY[value]))
            ELSE format('%I = %L', id ->> 'stored', value) END;
