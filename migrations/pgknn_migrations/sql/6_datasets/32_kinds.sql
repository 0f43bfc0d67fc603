-- Checking the options `ordinal`, `cyclic`, `location` and `text`, and finding times of day and locations without them.

CREATE OR REPLACE FUNCTION knn._raise_bad_kind(dataset text, problem text, hint text) RETURNS void LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = format('In dataset "%s", %s.', dataset, problem), HINT = hint;
END $$;

-- The options with `ordinal`, `cyclic` and `location` each in its one form. False is the empty one, which also turns off finding that kind.
CREATE OR REPLACE FUNCTION knn._checked_kind_options(dataset text, options jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    kind text;
    given jsonb;
    named record;
BEGIN
    FOR kind, given IN SELECT * FROM jsonb_each(options) WHERE key IN ('ordinal', 'cyclic', 'location') LOOP
        IF given IN ('false', '{}', '[]') THEN
            given := CASE kind WHEN 'location' THEN '[]' ELSE '{}' END;
        ELSIF kind = 'location' THEN
            given := jsonb_path_query_array(given, '$[*][*]');
            IF jsonb_array_length(given) % 2 = 1 OR given @? 'strict $[*] ? (@.type() != "string")' THEN
                PERFORM knn._raise_bad_kind(dataset, format('location is %s', left(given::text, 80)),
                                            'Name two columns for each location: its latitude, then its longitude.');
            END IF;
        ELSIF jsonb_typeof(given) <> 'object' THEN
            PERFORM knn._raise_bad_kind(dataset, format('%s is %s', kind, left(given::text, 80)), CASE kind
                WHEN 'ordinal' THEN 'Map each column to its values, least first, as in {"grade": ["poor", "fair", "good"]}.'
                ELSE 'Map each column to its period, as in {"hour": 24}.' END);
        END IF;
        options := jsonb_set(options, ARRAY[kind], given);
    END LOOP;
    FOR named IN SELECT * FROM knn._named_kinds(options) LOOP
        IF named.kind = 'cyclic' AND (CASE jsonb_typeof(named.given) WHEN 'number' THEN named.given::numeric BETWEEN 1e-100 AND 1e100 END) IS NOT TRUE THEN
            PERFORM knn._raise_bad_kind(dataset, format('the period of the cyclic column "%s" is %s', named.name, left(named.given::text, 80)),
                                        'Give a positive number, after which its values repeat: 24 for hours, 12 for months.');
        ELSIF named.kind = 'ordinal' AND (
            CASE jsonb_typeof(named.given) WHEN 'array' THEN jsonb_array_length(named.given) NOT BETWEEN 1 AND @max_order_length@ ELSE true END
            OR named.given @? 'strict $[*] ? (@ == null || @.type() == "array" || @.type() == "object")') THEN
            PERFORM knn._raise_bad_kind(dataset, format('the order of the ordinal column "%s" is %s', named.name, left(named.given::text, 80)),
                                        'List its values, least first: up to @max_order_length:,@ texts or numbers, and no null.');
        END IF;
    END LOOP;
    FOR named IN
        SELECT name, string_agg(option, ' and in ') AS options FROM (
            SELECT name, each.kind FROM knn._named_kinds(options) each
            UNION ALL SELECT DISTINCT unnest(knn._names(options -> 'categorical')), 'categorical') every (name, option)
        GROUP BY name HAVING count(*) > 1
    LOOP
        PERFORM knn._raise_bad_kind(dataset, format('column "%s" is named in %s', named.name, named.options),
                                    'A column is compared in one way: name it once.');
    END LOOP;
    RETURN options;
END $$;

-- The options with `text` as a list, among any `features`, and with `text_model` as an object that has at least a name.
CREATE OR REPLACE FUNCTION knn._checked_text_options(dataset text, options jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    names text[] := coalesce(knn._names(options -> 'text'), '{}');
    model jsonb := coalesce(options -> 'text_model', to_jsonb(@default_text_model@::text));
BEGIN
    IF names = '{}' AND options ? 'text_model' THEN
        PERFORM knn._raise_bad_kind(dataset, 'text_model is given, and text names no column', 'Name the columns to embed in text.');
    ELSIF names = '{}' THEN
        RETURN options - 'text';
    END IF;
    model := CASE jsonb_typeof(model) WHEN 'string' THEN jsonb_build_object('name', model) ELSE model END;
    IF (model @@ '$.name.type() == "string" && $.name != ""') IS NOT TRUE OR array_position(names, NULL) IS NOT NULL THEN
        PERFORM knn._raise_bad_kind(dataset, format('text is %s, and text_model %s', left(options ->> 'text', 80), left(options ->> 'text_model', 80)),
                                    'Name columns in text, and a model on Hugging Face or a folder in text_model.');
    END IF;
    IF options ? 'features' THEN
        options := jsonb_set(options, '{features}', to_jsonb(knn._names(options -> 'features') || knn._names(
            to_jsonb(names) - knn._names(options -> 'features') - coalesce(knn._names(options -> 'exclude'), '{}'))));
    END IF;
    RETURN options || jsonb_build_object('text', names, 'text_model', model);
END $$;

-- An order in the type of its column's values.
CREATE OR REPLACE FUNCTION knn._typed_order(dataset text, col jsonb, given jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    typed jsonb[] := ARRAY(SELECT CASE WHEN col ->> 'type' IN ('integer', 'float', 'boolean') THEN parsed::jsonb ELSE to_jsonb(parsed) END
                           FROM jsonb_array_elements(given) each, knn._parse_value(dataset, col, each) parsed);
    repeated jsonb := (SELECT each FROM unnest(typed) each GROUP BY each HAVING count(*) > 1 LIMIT 1);
BEGIN
    IF repeated IS NOT NULL OR array_position(typed, NULL) IS NOT NULL THEN
        PERFORM knn._raise_bad_kind(
            dataset, format('the order of the ordinal column "%s" has %s', col ->> 'name', coalesce(left(repeated::text, 80) || ' twice', 'NaN')),
            'List each value once, least first.');
    END IF;
    RETURN to_jsonb(typed);
END $$;

-- The description with its kinds. Raises for a column that cannot have the one that an option gives it.
CREATE OR REPLACE FUNCTION knn._with_checked_kinds(description jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    dataset text := description ->> 'name';
    named record;
    col jsonb;
    role text;
BEGIN
    FOR named IN SELECT * FROM knn._all_kinds(description) LOOP
        col := knn._named_column(description, named.name);
        CONTINUE WHEN col IS NULL AND description -> 'inferred' -> named.kind ? named.name;  -- a refreshed source has lost it
        PERFORM knn._require_known(dataset, named.kind || ' column', ARRAY[named.name], knn._column_names(description -> 'columns'));
        role := knn._role_of(description, col);
        IF role IS NOT NULL THEN
            PERFORM knn._raise_bad_kind(dataset, format('column "%s" is the %s, so it is no %s feature', named.name, role, named.kind),
                                        format('Take it out of %s.', named.kind));
        ELSIF named.kind = 'ordinal' AND col ->> 'kind' <> 'other' AND col ->> 'type' IN ('text', 'integer', 'float', 'boolean') THEN
            description := jsonb_set(description, ARRAY['options', 'ordinal', named.name], knn._typed_order(dataset, col, named.given));
        ELSIF NOT knn._suits_kind(col, named.kind, named.given) THEN
            PERFORM knn._raise_bad_kind(dataset, format('the %s column "%s" holds %s values', named.kind, named.name, col ->> 'sql_type'),
                CASE named.kind WHEN 'ordinal' THEN 'An ordinal holds text, numbers or booleans.'
                                WHEN 'cyclic' THEN 'A cyclic column holds numbers, dates, timestamps or times of day.'
                                WHEN 'text' THEN 'Only a column of text can be embedded: cast it in the source.'
                                ELSE 'A latitude and a longitude are numbers, in degrees.' END);
        ELSIF named.kind = 'cyclic' AND col ->> 'type' LIKE 'timestamp%' AND named.given < '3600' THEN
            PERFORM knn._raise_bad_kind(dataset, format('the period of the timestamps in "%s" is %s seconds', named.name, named.given),
                                        'Give at least 3600: a day is 86400, and a week 604800.');
        END IF;
    END LOOP;
    RETURN knn._with_kinds(description);
END $$;

-- The description once its `features` are chosen. A location that was found is two numbers again if only one of them is chosen.
CREATE OR REPLACE FUNCTION knn._with_whole_features(description jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    features jsonb := description -> 'features';
    pair text[];
    path text[];
BEGIN
    FOR pair IN SELECT DISTINCT knn._names(given) FROM knn._all_kinds(description) WHERE kind = 'location' LOOP
        CONTINUE WHEN (features ? pair[1]) = (features ? pair[2]);
        IF description #> '{options,location}' ? pair[1] AND pair <@ knn._column_names(description -> 'columns') THEN
            PERFORM knn._raise_bad_kind(description ->> 'name', format('%s are one location, and only one of them would be a feature', knn._quoted_list(pair)),
                                        'Name both or neither in features and exclude.');
        END IF;
        path := ARRAY[CASE WHEN description #> '{options,location}' ? pair[1] THEN 'options' ELSE 'inferred' END, 'location'];
        description := jsonb_set(description, path, (description #> path) - pair) || jsonb_build_object('columns', (
            SELECT jsonb_agg(CASE WHEN each ->> 'name' = ANY (pair) AND each ? 'parameters'
                                  THEN each - '{parameters,companions,companion_of}'::text[] || '{"kind": "number"}' ELSE each END)
            FROM jsonb_array_elements(description -> 'columns') each));
    END LOOP;
    RETURN description;
END $$;

-- The pairs of number columns whose names differ only in a word for latitude and one for longitude, as pickup_lat and pickup_lng do.
CREATE OR REPLACE FUNCTION knn._coordinate_pairs(columns jsonb) RETURNS TABLE (latitude jsonb, longitude jsonb) LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_agg(col) FILTER (WHERE parts[2] LIKE 'lat%') -> 0, jsonb_agg(col) FILTER (WHERE parts[2] NOT LIKE 'lat%') -> 0
    FROM jsonb_path_query(columns, '$[*] ? (@.kind == "number" && @.name like_regex "lat|lon|lng" flag "i")') col,
        regexp_match(lower(regexp_replace(col ->> 'name', '([a-z])([A-Z])', E'\\1_\\2', 'g')),
                     '^(|.*[^a-z])(lat|latitude|lon|lng|long|longitude)(|[^a-z].*)$') parts
    WHERE parts IS NOT NULL GROUP BY parts[1], parts[3] HAVING count(*) = 2 AND count(*) FILTER (WHERE parts[2] LIKE 'lat%') = 1
$$;

CREATE OR REPLACE FUNCTION knn._may_be_feature(col jsonb, options jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (options -> 'features' ? (col ->> 'name')) IS NOT FALSE AND (options -> 'exclude' ? (col ->> 'name')) IS NOT TRUE;

-- The `kinds` of the columns that no option names, in the options' form. They are decided once: no later write or refresh changes them.
CREATE OR REPLACE FUNCTION knn._infer_kinds(staged knn._staged, options jsonb, OUT kinds jsonb, OUT notes text[]) LANGUAGE plpgsql STABLE AS $$
DECLARE
    taken text[] := ARRAY(SELECT name FROM knn._named_kinds(options)) || knn._names(options -> 'categorical')
                    || array_remove(ARRAY[staged.id, options ->> 'target', options ->> 'partition_by'], NULL);
    columns jsonb := (SELECT jsonb_agg(each) FROM jsonb_array_elements(staged.columns) each WHERE each ->> 'name' <> ALL (taken));
    times jsonb := '{}';
    locations jsonb := '[]';
    col jsonb;
    pair record;
    is_found boolean;
    stray text;
BEGIN
    FOR col IN SELECT jsonb_path_query(columns, '$[*] ? (@.type == "text")') WHERE options -> 'cyclic' IS DISTINCT FROM '{}' LOOP
        is_found := col ->> 'base_type' = 'time';
        IF col ->> 'kind' = 'category' AND col ->> 'base_type' NOT IN ('enum', 'uuid') THEN
            -- Long text is told by its size, so that it need not be fetched.
            EXECUTE format('SELECT avg((pg_column_size(%3$s) > 40 OR %2$s)::int) <= 0.2
                            FROM (SELECT %3$s FROM %1$s r WHERE pg_column_size(%3$s) > 40 OR %3$s::text <> ALL ($1) LIMIT 20) r',
                           staged.table_name, knn._broken_rule_test(col || '{"kind": "cyclic"}', knn._field(col)), knn._field(col))
            INTO is_found USING knn._na_words();
            CONTINUE WHEN is_found IS NOT TRUE;
            EXECUTE format('SELECT %1$s::text FROM (SELECT DISTINCT %1$s FROM %2$s r OFFSET 0) r WHERE %3$s LIMIT 1', knn._field(col),
                           staged.table_name, knn._broken_rule_test(col || '{"kind": "cyclic"}', knn._field(col))) INTO stray;
            is_found := stray IS NULL;
            IF NOT is_found AND knn._may_be_feature(col, options) THEN
                notes := notes || format('Column "%s" is not compared as times of day, since %L is none. Correct such rows, or name it in categorical.',
                                         col ->> 'name', left(stray, 80));
            END IF;
        END IF;
        times := times || CASE WHEN is_found THEN jsonb_build_object(col ->> 'name', 24) ELSE '{}' END;
    END LOOP;
    FOR pair IN SELECT * FROM knn._coordinate_pairs(columns) WHERE options -> 'location' IS DISTINCT FROM '[]' LOOP
        EXECUTE format('SELECT count(*) = 0 OR count(%1$s) > 0 AND count(%2$s) > 0, min(concat(%1$s, '', '', %2$s)) FILTER (
                            WHERE %1$s NOT BETWEEN -90 AND 90 AND %1$s::text <> ''NaN'' OR %2$s NOT BETWEEN -180 AND 180 AND %2$s::text <> ''NaN'') FROM %3$s r',
                       knn._field(pair.latitude), knn._field(pair.longitude), staged.table_name) INTO is_found, stray;
        IF stray IS NULL THEN
            locations := locations || CASE WHEN is_found THEN jsonb_build_array(pair.latitude -> 'name', pair.longitude -> 'name') ELSE '[]' END;
        ELSIF knn._may_be_feature(pair.latitude, options) AND knn._may_be_feature(pair.longitude, options) THEN
            notes := notes || format(
                'Columns "%s" and "%s" are compared as two numbers and not as a location, since (%s) is no latitude and longitude in degrees. '
                'Correct such rows, or turn location off.', pair.latitude ->> 'name', pair.longitude ->> 'name', left(stray, 80));
        END IF;
    END LOOP;
    kinds := jsonb_build_object('cyclic', times, 'location', locations);
END $$;
