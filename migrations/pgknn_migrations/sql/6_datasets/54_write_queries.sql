-- SQL that summarizes a statement's rows as the columns of a knn._write. It is text because only a trigger's own function can
-- see the transition tables. Any role can read that function, so it names the fit only as `_knn_fit`, which is a
-- knn._writer_fit. Postgres has its value as it plans, and drops the tests of the axes that are not constant.

-- Whether a number leaves a constant axis, or is the first on an empty one.
CREATE OR REPLACE FUNCTION knn._varies_from(value float8, constant jsonb) RETURNS boolean LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN CASE WHEN constant = 'null' THEN true ELSE knn._varies(value, constant::float8) END;
END $$;

-- The same for any component of a vector. `constants` is {axis: value}. A shared scale is 0 only if every axis is constant.
CREATE OR REPLACE FUNCTION knn._varies_from(components real[], constants jsonb, has_shared_scale boolean) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN (SELECT bool_or(value IS NULL OR knn._varies(components[key::int], value::float8))
                AND (NOT has_shared_scale OR count(*) = cardinality(components)) FROM jsonb_each_text(constants));
END $$;

-- SQL for whether the row `r` makes a constant axis vary. The fit has {feature: {axis: value}}, with axes from 1.
CREATE OR REPLACE FUNCTION knn._variation_sql(description jsonb) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    scaling text := description #>> '{settings,scaling}';
    needed jsonb := knn._needed_statistics(description, scaling);
BEGIN
    RETURN (
        SELECT coalesce(string_agg(CASE knn._feature_block(col)
            WHEN 'numbers' THEN format('knn._varies_from(%s, _knn_fit #> %L)', knn._axis_sql(col, axis - 1), ARRAY['constants', name, axis::text])
            ELSE format('knn._varies_from(%s::real[], _knn_fit #> %L, %L)',
                        knn._vector_sql(col), ARRAY['constants', name], knn._has_shared_scale(col, scaling)) END, ' OR '), 'false')
        FROM knn._feature_columns(description) col, concat(col ->> 'name') name,
            generate_series(1, CASE knn._feature_block(col) WHEN 'numbers' THEN knn._feature_width(col) ELSE 1 END) axis
        WHERE needed ? name);
END $$;

-- SQL for whether any of these columns differs between the rows `n` and `o`. It calls no code of the columns' types.
CREATE OR REPLACE FUNCTION knn._difference_sql(description jsonb, names text[]) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('record_image_ne(ROW(%s), ROW(%s))', string_agg('n.' || stored, ', '), string_agg('o.' || stored, ', '))
    FROM jsonb_array_elements(description -> 'columns') col, quote_ident(col ->> 'stored') stored WHERE col ->> 'name' = ANY (names)
$$;

-- SQL for whether a row is among those that statistics are taken from.
CREATE OR REPLACE FUNCTION knn._is_fitted_sql(description jsonb, prefix text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('(%s%s)', knn._measurable(description, prefix), $f$ AND (NOT (_knn_fit -> 'labelled')::boolean OR $f$
                  || prefix || quote_ident(knn._column_in_role(description, 'target') ->> 'stored') || ' IS NOT NULL)')
$$;

-- SQL for the rows of an UPDATE, each with whether it got another id or features (`is_moved`), counts toward a refit, and
-- differs in anything that a search reads. A full join is never a nested loop, whatever size it was planned for.
CREATE OR REPLACE FUNCTION knn._updated_rows_sql(description jsonb) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    id jsonb := knn._column_in_role(description, 'id');
    key text := quote_ident(coalesce(id #>> '{parts,0}', id ->> 'stored'));
    features text[] := knn._names(description -> 'features');
BEGIN
    RETURN format($query$(
        SELECT is_moved, is_moved OR is_edited AS is_searched, (is_fitted OR was_fitted) AND (is_moved OR is_fitted <> was_fitted) AS is_changed
        FROM (SELECT n.%1$s IS NOT NULL AS is_new, o.%1$s IS NULL OR %2$s AS is_moved, %3$s AS is_edited,
                  %4$s AS is_fitted, o.%1$s IS NOT NULL AND %5$s AS was_fitted
              FROM new_rows n FULL JOIN old_rows o ON %6$s::text COLLATE "C" = %7$s::text COLLATE "C" OFFSET 0) compared
        WHERE is_new)$query$,
        key, knn._difference_sql(description, features),
        knn._difference_sql(description, ARRAY(SELECT unnest(knn._used_columns(description)) EXCEPT SELECT unnest(features))),
        knn._is_fitted_sql(description, 'n.'), knn._is_fitted_sql(description, 'o.'),
        knn._id_sql(id, 'n.'), knn._id_sql(id, 'o.'));
END $$;

-- SQL for a summary's `varied`, from SQL for whether any row `varies`. A small fit is soon replaced, by one whose constants are
-- unknown, so any write counts then.
CREATE OR REPLACE FUNCTION knn._varied_sql(varies text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN $f$CASE WHEN _knn_fit -> 'constants' = '{}' THEN (_knn_fit -> 'small')::boolean ELSE $f$ || varies || ' END';

-- SQL for a written row's partition key, so that searches of other partitions can skip the entry. Null for a type whose text may change.
CREATE OR REPLACE FUNCTION knn._logged_partition_sql(description jsonb) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT knn._partition_key_sql(col) || ' COLLATE "C"' FROM knn._column_in_role(description, 'partition_by') col
        WHERE col ->> 'type' = 'integer' OR col ->> 'base_type' IN ('uuid', 'text', 'varchar'));

CREATE OR REPLACE FUNCTION knn._write_summary_sql(ds knn._datasets, operation text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    description jsonb := ds.description;
    id text := knn._id_sql(knn._column_in_role(description, 'id'), 'r.');
    source text := CASE operation WHEN 'DELETE' THEN 'old_rows' ELSE 'new_rows' END;
    ids text := format('SELECT %s::text FROM %s r', id, source);
    is_fitted text := knn._is_fitted_sql(description, 'r.');
    changed text := format('count(*) FILTER (WHERE %s)', is_fitted);
    moved text := 'count(*)';
    is_searched text := 'true';
    key text := knn._logged_partition_sql(description);
    keys text := 'SELECT ' || key || ' FROM ' || source;
    last_id text;
    bad_value text;
    varies text := 'false';
BEGIN
    IF operation <> 'DELETE' THEN
        last_id := CASE WHEN description -> 'generated_id' = 'true' THEN format('(SELECT max(%s) FROM new_rows r)', id) END;
        bad_value := CASE WHEN ds.owns_table THEN '(' || knn._bad_value_query(description, source) || ')' END;
        -- Values are measured only once all are known to be measurable.
        varies := format('CASE WHEN %s IS NULL THEN EXISTS (SELECT FROM new_rows r WHERE CASE WHEN %s THEN %s END) END',
                         coalesce(bad_value, 'NULL'), is_fitted, knn._variation_sql(description));
    END IF;
    IF operation = 'UPDATE' THEN
        ids := format('%s UNION SELECT %s::text COLLATE "C" FROM old_rows r', ids, id);
        keys := keys || ' UNION ALL SELECT ' || key || ' FROM old_rows';
        source := knn._updated_rows_sql(description);
        SELECT 'count(*) FILTER (WHERE is_changed)', 'count(*) FILTER (WHERE is_moved)', 'bool_or(is_searched)' INTO changed, moved, is_searched;
    END IF;
    RETURN format('SELECT count(*) AS rows, CASE WHEN count(*) <= 10000 THEN ARRAY(%s) END AS ids, %s::bigint AS last_id, %s AS changed,
                          %s AS moved, %s AS varied, %s::text[] AS bad_value, %s AS is_searched, %s::text AS partition FROM %s r',
                  ids, coalesce(last_id, 'NULL'), changed, moved, knn._varied_sql(varies), coalesce(bad_value, 'NULL'), is_searched,
                  coalesce('CASE WHEN count(*) <= 100 THEN (SELECT min(key) FROM (' || keys || ') AS keys (key) HAVING min(key) = max(key)) END', 'NULL'),
                  source);
END $$;

-- The same for an INSERT of one row, which is quicker with no aggregate. It counts no row if a value is bad.
CREATE OR REPLACE FUNCTION knn._one_row_summary_sql(ds knn._datasets) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    id text := knn._id_sql(knn._column_in_role(ds.description, 'id'), 'r.');
    is_fitted text := knn._is_fitted_sql(ds.description, 'r.');
BEGIN
    RETURN format('SELECT CASE WHEN %1$s THEN 0 ELSE bigint ''1'' END AS rows, ARRAY[%2$s::text] AS ids, %3$s::bigint AS last_id,
                          CASE WHEN %4$s THEN bigint ''1'' ELSE 0 END AS changed, bigint ''1'' AS moved, %5$s AS varied,
                          NULL::text[] AS bad_value, true AS is_searched, %6$s::text AS partition FROM new_rows r',
                  coalesce(CASE WHEN ds.owns_table THEN (knn._bad_value_sql(ds.description)).tests END, 'false'), id,
                  CASE WHEN ds.description -> 'generated_id' = 'true' THEN id ELSE 'NULL' END,
                  is_fitted, knn._varied_sql(format('CASE WHEN %s THEN %s END', is_fitted, knn._variation_sql(ds.description))),
                  coalesce('(' || knn._logged_partition_sql(ds.description) || ')', 'NULL'));
END $$;

-- The summary that reads no column, and so only counts the rows and has clients reload.
CREATE OR REPLACE FUNCTION knn._reload_write_query(operation text, level text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN 'SELECT rows, NULL::text[] AS ids, NULL::bigint AS last_id, rows AS changed, rows AS moved, true AS varied, NULL::text[] AS bad_value,
            true AS is_searched, NULL::text AS partition FROM (SELECT '
    || CASE WHEN operation = 'TRUNCATE' THEN 'NULL::bigint' WHEN level = 'ROW' THEN '1::bigint'
            WHEN operation = 'DELETE' THEN 'count(*) FROM old_rows' ELSE 'count(*) FROM new_rows' END || ') counted (rows)';

-- The summary to EXECUTE, for the catalog as it is now. A row-level trigger has no transition tables, and passes NEW and OLD
-- as $1 and $2.
CREATE OR REPLACE FUNCTION knn._write_query(ds knn._datasets, operation text, level text) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF operation = 'TRUNCATE' THEN
        RETURN knn._reload_write_query(operation, level);
    END IF;
    RETURN CASE level WHEN 'ROW' THEN 'WITH new_rows AS (SELECT ($1).*), old_rows AS (SELECT ($2).*) ' ELSE '' END
        || format('SELECT summary.* FROM CAST(%L AS jsonb) _knn_fit, LATERAL (%s) summary',
                  knn._writer_fit(knn._current_fit(ds.uuid)), knn._write_summary_sql(ds, operation));
END $$;
