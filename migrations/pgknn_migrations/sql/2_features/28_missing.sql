-- Each feature's share of missing values, which tells what a null in a query means. It is the statistic `missing`.

-- The features that can be missing, and have no such share among these statistics.
CREATE OR REPLACE FUNCTION knn._lacking_shares(description jsonb, statistics jsonb) RETURNS jsonb[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN ARRAY(SELECT col FROM knn._feature_columns(description) col
                 WHERE col ->> 'kind' <> 'vector' AND NOT col ? 'companion_of' AND statistics -> (col ->> 'name') -> 'missing' IS NULL);
END $$;

-- The statistics with those shares added. Like the others, they are of the rows with a target, or of all if none has one.
CREATE OR REPLACE FUNCTION knn._with_missing_shares(description jsonb, statistics jsonb, source text) RETURNS jsonb
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 SET jit = off AS $$
DECLARE
    lacking jsonb[] := knn._lacking_shares(description, statistics);
    query text;
    shares float8[];
BEGIN
    IF lacking = '{}' THEN
        RETURN statistics;
    END IF;
    SELECT format('SELECT ARRAY[%s] FROM %s r WHERE ', string_agg(format(
               'count(*) FILTER (WHERE (%s) IS NULL)::float8 / nullif(count(*), 0)',
               CASE knn._feature_block(col) WHEN 'numbers' THEN knn._axis_sql(col, 0) WHEN 'categories' THEN knn._category_sql(col)
                                            ELSE format('nullif(knn._is_text_given(%I::text), false)', col ->> 'stored') END), ', '),
           knn._measurable_rows(description, source))
    INTO query FROM unnest(lacking) col;
    EXECUTE query || knn._has_target(description) INTO shares;
    IF shares[1] IS NULL THEN
        EXECUTE query || 'true' INTO shares;
    END IF;
    RETURN statistics || (
        SELECT jsonb_object_agg(name, coalesce(statistics -> name, '{}') || jsonb_build_object('missing', coalesce(share, 0)))
        FROM unnest(knn._column_names(to_jsonb(lacking)), shares) AS counted (name, share));
END $$;
