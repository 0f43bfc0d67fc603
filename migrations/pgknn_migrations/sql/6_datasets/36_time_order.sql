-- The order in which a dataset's rows arrive: as the option `time` gives it, or as a sample of the rows shows it.
--
-- A description's `time` has the `columns`, and the `evidence` if they were found. It is absent while the option is "auto"
-- and the rows are too few to tell. A dataset of release 0.1 has no such option, and so no order.

-- Whether the columns exist and can give a time: one date, timestamp or number, or two to five numbers.
CREATE OR REPLACE FUNCTION knn._can_give_time(description jsonb, columns jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN jsonb_array_length(columns) <= 5 AND NOT EXISTS (
    SELECT FROM jsonb_array_elements_text(columns) name, knn._named_column(description, name) col
    WHERE (col -> 'name' IS DISTINCT FROM description -> 'target' AND columns IS DISTINCT FROM jsonb_build_array(description -> 'partition_by')
           AND (col ->> 'type' IN ('integer', 'float')
                OR col ->> 'type' IN ('date', 'timestamp', 'timestamptz') AND jsonb_array_length(columns) = 1)) IS NOT TRUE);

-- The lists of columns that may be the time order, likeliest first. A row's later events come after its arrival.
CREATE OR REPLACE FUNCTION knn._time_candidates(description jsonb) RETURNS SETOF jsonb LANGUAGE sql IMMUTABLE AS $$
    WITH named AS (
        SELECT col ->> 'name' AS name, col ->> 'type' AS type, place,
            lower(regexp_replace(regexp_replace(col ->> 'name', '([a-z])([A-Z])', E'\\1_\\2', 'g'), '[ .-]', '_', 'g')) AS words
        FROM jsonb_array_elements(description -> 'columns') WITH ORDINALITY given (col, place)
        WHERE col ->> 'name' ~* 'year|month|day|hour|minute' OR col ->> 'type' IN ('date', 'timestamp', 'timestamptz')
    ), candidates AS (
        SELECT jsonb_build_array(name) AS columns, words, place FROM named WHERE type IN ('date', 'timestamp', 'timestamptz')
        UNION ALL  -- year, month and so on up to the first that is missing, also as in pickup_year and pickup_month
        SELECT to_jsonb(parts[:coalesce(array_position(parts, NULL) - 1, 5)]), words, place + 10000
        FROM named year, LATERAL (SELECT ARRAY(
            SELECT (SELECT min(name) FROM named WHERE words = regexp_replace(year.words, 'year', unit) AND type IN ('integer', 'float'))
            FROM unnest('{year,month,day,hour,minute}'::text[]) unit) AS parts) found
        WHERE words ~ 'year' AND parts[1] IS NOT NULL AND parts[2] IS NOT NULL
    )
    SELECT columns FROM candidates
    WHERE words !~ 'birth|(^|_)(dob|born|b_?day|bdate)($|_)' AND knn._can_give_time(description, columns)
        AND NOT columns @> (description -> 'features')
    ORDER BY words ~ 'updat|modif|edit|chang|delet|clos|resolv|finish|complet|expir|(^|_)(last|end|ended|due)($|_)',
        words !~ 'creat|insert|receiv|open|submit', place
    LIMIT 8
$$;

-- What a sample of pages says of these columns as the time order: 'stored', 'targets', 'none', or null if it is too small.
CREATE OR REPLACE FUNCTION knn._time_evidence(description jsonb, columns jsonb, source text, percent float8) RETURNS text
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    target text := coalesce(knn._field(knn._column_in_role(description, 'target')), 'NULL');
    id jsonb := knn._column_in_role(description, 'id');
    has_values boolean := description ->> 'task' = 'regression';
    sample text := format(
        '(SELECT %s AS t, %s%s AS y, row_number() OVER (ORDER BY %s) AS place FROM %s r TABLESAMPLE SYSTEM (%s) REPEATABLE (0)) sample',
        knn._time_sql(description, columns), target, CASE WHEN has_values THEN '' ELSE '::text COLLATE "C"' END,
        -- An application's updates move its rows about, and leave their ids in order.
        CASE WHEN description ? 'attached' AND id ->> 'type' = 'integer' THEN knn._field(id) ELSE 'r.tableoid, r.ctid' END,
        source, percent);
    stored record;
    labelled bigint;
    near float8;
    farther float8;
    by_chance float8;
    gain float8;
BEGIN
    -- A step is the change in the time's rank from one stored row to the next.
    EXECUTE format('SELECT count(*) AS rows, count(t) AS timed, count(DISTINCT t) AS distinct_times, abs(corr(rank, place)) AS correlation,
                        count(*) FILTER (WHERE step <> 0) AS steps, abs(sum(sign(step))) AS one_way,
                        count(*) FILTER (WHERE step <> 0 AND abs(step) < 0.02) AS short_steps,
                        percentile_disc(0.95) WITHIN GROUP (ORDER BY t) - percentile_disc(0.05) WITHIN GROUP (ORDER BY t) AS seconds
                    FROM (SELECT *, rank - lag(rank) OVER (ORDER BY place) AS step
                          FROM (SELECT t, place, percent_rank() OVER (ORDER BY t) + 0 * t AS rank FROM %s) ranked) stepped', sample)
    INTO stored;
    IF stored.rows >= 40 AND stored.timed < 0.8 * stored.rows THEN
        RETURN 'none';
    ELSIF stored.rows < 40 OR stored.distinct_times < 5 THEN
        RETURN NULL;
    -- Sorted as a whole, or series by series, or roughly so in long runs.
    ELSIF stored.correlation > 0.8 OR stored.steps >= 30 AND greatest(stored.one_way, stored.short_steps) > 0.6 * stored.steps THEN
        RETURN 'stored';
    END IF;
    -- How much a row's target differs from that of the one before it in time, of one some way back, and of any other.
    EXECUTE format('SELECT count(*), avg(%s), avg(%s), %s
                    FROM (SELECT *, lag(y) OVER by_time AS before, lag(y, $1) OVER by_time AS earlier
                          FROM (SELECT t, place, %s AS y, count(*) OVER (PARTITION BY y) AS equal FROM %s WHERE t IS NOT NULL AND y IS NOT NULL) known
                          WINDOW by_time AS (ORDER BY t, hashint8(place))) paired',
                   VARIADIC CASE WHEN has_values
                       THEN ARRAY['(y - before) ^ 2', '(y - earlier) ^ 2', '2 * var_samp(y)', 'percent_rank() OVER (ORDER BY y)', sample]
                       ELSE ARRAY['(y <> before)::int', '(y <> earlier)::int', '1 - avg(equal - 1) / nullif(count(*) - 1, 0)', 'y', sample] END)
    INTO labelled, near, farther, by_chance USING (stored.timed / 50 + 2)::int;
    -- A slow trend over decades is what a date of birth shows too, whatever its name. It is no evidence.
    gain := CASE WHEN stored.seconds > 15 * 365 * 86400 THEN least(farther, by_chance) ELSE by_chance END - near;
    -- A few rows of a rare class may meet by luck.
    RETURN CASE WHEN gain > by_chance * greatest(0.1, 4 / sqrt(greatest(labelled, 1))) AND (has_values OR gain * labelled >= 8)
                THEN 'targets' ELSE 'none' END;
END $$;

-- Whether most of the latest rows are in partitions that earlier rows lack, so that those could not predict them.
CREATE OR REPLACE FUNCTION knn._has_passing_partitions(description jsonb, columns jsonb, source text, percent float8) RETURNS boolean
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    are_passing boolean;
BEGIN
    IF description ? 'partition_by' THEN
        EXECUTE format('WITH cut AS (SELECT percentile_disc(0.85) WITHIN GROUP (ORDER BY %1$s) AS _knn_cut
                                     FROM %2$s TABLESAMPLE SYSTEM ($1) REPEATABLE (0))
                        SELECT 2 * sum(latest) FILTER (WHERE latest = rows) > sum(latest) FROM (
                            SELECT count(%1$s) AS rows, count(*) FILTER (WHERE %1$s >= _knn_cut) AS latest FROM %2$s r, cut GROUP BY %3$s) partitions',
                       knn._time_sql(description, columns), source, knn._field(knn._column_in_role(description, 'partition_by')))
        INTO are_passing USING percent;
    END IF;
    RETURN are_passing IS TRUE;
END $$;

-- The description's `time` that the rows of `source` show, or null if they are too few to tell.
CREATE OR REPLACE FUNCTION knn._find_time_order(description jsonb, source text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    rows bigint := description #>> '{fit,rows}';
    columns jsonb;
    percent float8;
    evidence text;
    is_decided boolean := true;
BEGIN
    FOR columns IN SELECT knn._time_candidates(description) LOOP
        IF coalesce(rows, 0) < 5000 THEN  -- a fit may be of an earlier and smaller table
            EXECUTE 'SELECT count(*) FROM ' || source INTO rows;
        END IF;
        percent := 100 * 5000 / greatest(rows, 5000)::float8;
        evidence := knn._time_evidence(description, columns, source, percent);
        IF evidence <> 'none' AND NOT knn._has_passing_partitions(description, columns, source, percent) THEN
            RETURN jsonb_build_object('columns', columns, 'evidence', evidence);
        END IF;
        is_decided := is_decided AND evidence IS NOT NULL;
    END LOOP;
    RETURN CASE WHEN is_decided THEN jsonb '{"columns": []}' END;
END $$;

-- The columns that the option `time` names. Null for "auto" and false, which SQL may also give as text.
CREATE OR REPLACE FUNCTION knn._named_time_columns(description jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN CASE WHEN description #>> '{options,time}' NOT IN ('auto', 'false') THEN to_jsonb(knn._names(description #> '{options,time}')) END;

-- The description with its `time`. What "auto" found once stays, for as long as its columns do.
CREATE OR REPLACE FUNCTION knn._with_time_order(description jsonb, source text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    dataset text := description ->> 'name';
    columns jsonb := knn._named_time_columns(description);
BEGIN
    IF description #> '{options,time}' = 'true' OR columns = '[]' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The time of dataset "%s" cannot be %s.', dataset, description #> '{options,time}'),
            HINT = 'Name a column, or give "auto" to have it found, or false for no time order.';
    ELSIF columns IS NOT NULL THEN
        PERFORM knn._require_known(dataset, 'time column', knn._names(columns), knn._column_names(description -> 'columns'));
        IF NOT knn._can_give_time(description, columns) THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('The time of dataset "%s" cannot be %s.', dataset, knn._quoted_list(knn._names(columns))),
                HINT = 'Name a column of dates, timestamps or numbers that is not the target or the partition column, or the numbers of '
                       'a year and month, and then of any day, hour and minute. Cast text to a date first.';
        END IF;
        RETURN description || jsonb_build_object('time', jsonb_build_object('columns', columns));
    ELSIF description #>> '{options,time}' IS DISTINCT FROM 'auto' THEN
        RETURN description - 'time';
    ELSIF knn._can_give_time(description, description #> '{time,columns}') THEN
        RETURN description;
    END IF;
    RETURN (description - 'time') || jsonb_strip_nulls(jsonb_build_object('time', knn._find_time_order(description, source)));
END $$;

-- What "auto" found, in words. Null if it found nothing.
CREATE OR REPLACE FUNCTION knn._time_note(description jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN 'The time order is ' || knn._quoted_list(knn._names(description #> '{time,columns}')) || ', since '
    || CASE description #>> '{time,evidence}' WHEN 'stored' THEN 'the rows are stored in that order'
                                              WHEN 'targets' THEN 'rows close in it have alike targets' END
    || '. Scores therefore judge later rows from earlier ones. Setting time to false turns that off.';

-- The catalog row with the option `time` set to `given`, in which a JSON null is "auto".
CREATE OR REPLACE FUNCTION knn._change_time_order(ds knn._datasets, given jsonb) RETURNS knn._datasets LANGUAGE plpgsql AS $$
DECLARE
    unforced regclass := knn._unforce_row_security(ds.relation);
    is_pending boolean := ds.description -> 'options' ? 'pending';
BEGIN
    ds.description := jsonb_set(ds.description - 'time', CASE WHEN is_pending THEN '{options,pending,time}' ELSE '{options,time}' END::text[],
                                coalesce(nullif(given, 'null'), '"auto"'));
    ds.description := knn._with_time_order(ds.description, knn._qualified_name(ds.relation));
    PERFORM knn._force_row_security(unforced);
    RETURN ds;
END $$;
