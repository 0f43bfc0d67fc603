-- What a dataset's task and features are when the user does not say.

-- The task that a numeric target's values imply, or null. Where `source` lists each value once, `labeled` counts the rows.
CREATE OR REPLACE FUNCTION knn._task_of_numbers(target jsonb, source text, labeled bigint) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    tally text := 'SELECT count(*) AS distinct_values, min(y) AS low, max(y) AS high, bool_or(y <> trunc(y)) AS fractions
                   FROM (SELECT y::float8 FROM (SELECT DISTINCT y FROM (
                       SELECT %1$s AS y FROM %2$s r WHERE %1$s IS NOT NULL %3$s) given) once) seen';
    seen record;
BEGIN
    EXECUTE format(tally, knn._field(target), source, 'LIMIT 1000') INTO seen;
    IF seen.distinct_values = 0 THEN
        RETURN CASE target ->> 'type' WHEN 'float' THEN 'regression' END;
    ELSIF NOT (seen.distinct_values > 2 AND (seen.fractions OR (seen.distinct_values > 100 AND seen.low < 0))) THEN  -- later rows could tell
        EXECUTE format(tally, knn._field(target), source, '') INTO seen;
    END IF;
    IF seen.distinct_values = 2 AND (seen.low, seen.high) <> (0, 1) OR seen.distinct_values = 1 AND seen.low = 0 THEN
        IF labeled IS NULL THEN
            EXECUTE format('SELECT count(*) FROM (SELECT FROM %s r WHERE %s IS NOT NULL LIMIT 3) given',
                           source, knn._field(target)) INTO labeled;
        END IF;
        IF labeled = seen.distinct_values THEN  -- no value repeats, so these may be the first of many amounts
            RETURN NULL;
        END IF;
    END IF;
    RETURN CASE WHEN seen.distinct_values = 2 OR (NOT seen.fractions AND seen.low = 0 AND seen.high = seen.distinct_values - 1)
                THEN 'classification'
                WHEN seen.fractions OR seen.distinct_values > 100 THEN 'regression' END;
END $$;

CREATE OR REPLACE FUNCTION knn._choose_task(description jsonb, source text, labeled bigint) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    dataset text := description ->> 'name';
    target jsonb := knn._column_in_role(description, 'target');
    task text := description #>> '{options,task}';
    subject text := format('The target "%s" of dataset "%s"', target ->> 'name', dataset);
BEGIN
    PERFORM knn._require_known(dataset, 'task', array_remove(ARRAY[task], NULL), '{classification,regression,search}');
    IF (target IS NULL) <> (task = 'search') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" is to be a %s, which takes %s target.', dataset, task,
                             CASE task WHEN 'search' THEN 'no' ELSE 'a' END),
            HINT = 'Give a target for classification or regression, and none for a search.';
    ELSIF target IS NULL THEN
        RETURN 'search';
    ELSIF target ->> 'kind' = 'vector' OR target ->> 'base_type' ~ '^(_|jsonb?$|hstore$)' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s holds %s values, which cannot be labels: a row has one label, not a list or an object.',
                             subject, target ->> 'sql_type'),
            HINT = 'Select one of its values, or make a dataset for each label with a target of true or false.';
    ELSIF target ->> 'kind' = 'other' OR (task = 'regression' AND target ->> 'kind' <> 'number') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s holds %s values, which %s.', subject, target ->> 'sql_type',
                             CASE task WHEN 'regression' THEN 'cannot be averaged' ELSE 'cannot be labels' END),
            HINT = 'A regression needs numbers; a classification takes text, booleans or numbers.';
    END IF;
    task := coalesce(task, CASE target ->> 'kind' WHEN 'category' THEN 'classification'
                                                  WHEN 'number' THEN knn._task_of_numbers(target, source, labeled) END);
    IF task IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s could hold either classes or amounts.', subject),
            HINT = 'Say which, with task="classification" or task="regression".';
    END IF;
    RETURN task;
END $$;

-- Whether most of a column's values are in one row only, as names and free text are, and average so many words.
-- A few rows may all differ by chance: under five, the values must be long or the column be called a name.
CREATE OR REPLACE FUNCTION knn._is_nearly_unique(col jsonb, source text, rows bigint, least_words float8) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    tally text := format('SELECT count(*), coalesce(sum(times), 0) FROM (
                              SELECT count(*) AS times FROM (SELECT %s::text COLLATE "C" AS value FROM %s r LIMIT $1) given
                              WHERE value IS NOT NULL GROUP BY value) seen', knn._field(col), source);
    words float8;
    distinct_values bigint;
    present bigint;
BEGIN
    -- A number is no word. Thai, Chinese and Japanese have no spaces, so two of their letters count as a word.
    EXECUTE format($f$SELECT avg(regexp_count(value, E'[\\u0e00-\\u0e7f\\u3040-\\u9fff]{1,2}|[^\\s\\d\\u0e00-\\u0e7f\\u3040-\\u9fff][^\\s\\u0e00-\\u0e7f\\u3040-\\u9fff]*')) FROM (
                          SELECT left(%1$s::text, 100) COLLATE "C" AS value FROM %2$s r WHERE %1$s IS NOT NULL LIMIT 100) given$f$,
                   knn._field(col), source) INTO words;
    IF words IS NULL OR words < least_words THEN
        RETURN false;
    END IF;
    EXECUTE tally INTO distinct_values, present USING rows / 8;  -- enough to rule out most categories
    IF present - distinct_values <= 0.1 * rows OR words >= 4 THEN
        EXECUTE tally INTO distinct_values, present USING rows;
    END IF;
    RETURN (words >= 4 AND distinct_values >= greatest(45, 0.5 * present)) OR (distinct_values >= 0.9 * present AND distinct_values >= least(45, greatest(rows / 2, CASE
        WHEN col ->> 'base_type' = 'enum' OR col ->> 'type' <> 'text' THEN 45  -- declared to be codes
        WHEN words >= 4 OR col ->> 'name' ~* '^((full|first|last|sur|user)[_ ]?)?name$|^e-?mail$' THEN 2 ELSE 5 END)));
END $$;

-- Why a column is not compared and what to do, if it holds arrays that float32 would damage.
CREATE OR REPLACE FUNCTION knn._precision_note(col jsonb) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN col ? 'too_precise' THEN format(
    'Column "%1$s" needs more precision than a vector has: float32 keeps about 7 digits, so a cast to vector would damage '
    'it. In the source, subtract an offset, or select its elements as columns (%1$I[1] AS a), which keep every digit.',
    col ->> 'name') END;

CREATE OR REPLACE FUNCTION knn._check_features(description jsonb, features text[]) RETURNS void LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    dataset text := description ->> 'name';
    col jsonb;
BEGIN
    PERFORM knn._require_known(dataset, 'feature column', features, knn._column_names(description -> 'columns'));
    FOR col IN SELECT * FROM jsonb_array_elements(description -> 'columns') each WHERE each ->> 'name' = ANY (features) LOOP
        IF knn._role_of(description, col) IS NOT NULL THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('Column "%s" is the %s of dataset "%s", so it cannot be a feature.', col ->> 'name',
                                 knn._role_of(description, col), dataset),
                HINT = 'Take it out of features.';
        ELSIF col ? 'too_precise' THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('Dataset "%s" cannot have the feature "%s".', dataset, col ->> 'name'),
                HINT = knn._precision_note(col);
        ELSIF col ->> 'kind' = 'other' THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('Column "%s" of dataset "%s" holds %s values, which have no distance.',
                                 col ->> 'name', dataset, col ->> 'sql_type'),
                HINT = 'Cast it to a number, date, text or vector in the source, or take it out of features.';
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION knn._check_disjoint(dataset text, features text[], excluded text[]) RETURNS void LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF features && excluded THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('In dataset "%s", both features and exclude name %s.', dataset,
                             knn._quoted_list(ARRAY(SELECT unnest(features) INTERSECT SELECT unnest(excluded)))),
            HINT = 'Name a column in only one of them.';
    END IF;
END $$;

-- The features, in column order, that follow from the options and the rows. Those that a dataset has already are not
-- judged again, and the columns in `held_back` are added only if options.features names them. `earlier_notes` go into the
-- error if there is no feature.
CREATE OR REPLACE FUNCTION knn._choose_features(description jsonb, source text, rows bigint, held_back text[],
                                                earlier_notes text[], OUT features text[], OUT notes text[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    dataset text := description ->> 'name';
    names text[] := knn._column_names(description -> 'columns');
    requested text[] := knn._names(description #> '{options,features}');
    excluded text[] := coalesce(knn._names(description #> '{options,exclude}'), '{}');
    categorical text[] := coalesce(knn._names(description #> '{options,categorical}'), '{}');
    -- In a refresh the description has no features yet: they are the columns that are not held back.
    kept text[] := coalesce(nullif(knn._names(description -> 'features'), '{}'),
                            knn._names(to_jsonb(names) - held_back - excluded), '{}');
    time text;
    keys text[];
    free_text text[];
    codes text[] := '{}';  -- those of free_text that are numbers
    others text[];
    not_added text[];
    col jsonb;
    name text;
BEGIN
    PERFORM knn._check_features(description, coalesce(requested, knn._names(to_jsonb(kept) - excluded)));
    PERFORM knn._require_known(dataset, 'column to exclude', excluded, names);
    features := '{}';
    FOR col IN SELECT * FROM jsonb_array_elements(description -> 'columns') LOOP
        name := col ->> 'name';
        CONTINUE WHEN name = ANY (excluded) OR name <> ALL (requested)
            OR knn._role_of(description, col) IS NOT NULL;
        IF name = ANY (kept) THEN
            features := features || name;
            CONTINUE;
        ELSIF requested IS NULL AND knn._named_time_columns(description) = jsonb_build_array(name) THEN
            time := name;  -- every later row lies beyond the stored ones there
            CONTINUE;
        ELSIF col ? 'too_precise' THEN
            notes := notes || knn._precision_note(col);
            CONTINUE;
        ELSIF col ->> 'kind' = 'other' THEN
            others := others || name;
            CONTINUE;
        ELSIF requested IS NULL AND description #> '{inferred,keys}' ? name THEN
            keys := keys || name;
            CONTINUE;
        ELSIF (col ->> 'type' = 'text' OR description #> '{inferred,codes}' ? name) AND name <> ALL (categorical) AND NOT col ? 'parameters' THEN
            IF rows IS NULL THEN
                EXECUTE 'SELECT count(*) FROM ' || source INTO rows;
            END IF;
            -- Two words, as in a name, may be asked for beside other features.
            IF knn._is_nearly_unique(col, source, rows, CASE WHEN requested IS NULL THEN 0 WHEN requested = ARRAY[name] THEN 1.5 ELSE 2.5 END) THEN
                free_text := free_text || name;
                codes := codes || ARRAY(SELECT name WHERE col ->> 'type' <> 'text');
                CONTINUE;
            END IF;
        END IF;
        IF requested IS NULL AND name = ANY (held_back) THEN
            not_added := not_added || name;
        ELSE
            features := features || name;
        END IF;
    END LOOP;
    features := features || ARRAY(SELECT time WHERE time IS NOT NULL AND features = '{}');

    IF requested IS NOT NULL AND free_text IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" cannot compare the free text in %s: as categories, nearly all its values differ, '
                             'so no row would be nearer than another.', dataset, knn._quoted_list(free_text)),
            HINT = format('Text needs embedding first: create the dataset with text=%s (--text). To match whole values '
                          'all the same, name the column in categorical.', to_jsonb(free_text));
    ELSIF features || kept = '{}' AND num_nonnulls(free_text, others, not_added, notes) = 0 THEN
        -- Keys are features when there could be no other, as the year is in a table of yearly figures.
        features := knn._names(coalesce(to_jsonb(keys), '[]') - ARRAY(
            SELECT each ->> 'name' FROM jsonb_array_elements(description -> 'columns') each
            WHERE cardinality(keys) = 1 AND each ->> 'kind' = 'category'));
        keys := CASE features WHEN '{}' THEN keys END;
    END IF;
    notes := notes || array_remove(ARRAY[
        'A refresh or an exclude adds no features, so these columns are stored but not used: ' || knn._quoted_list(not_added)
            || '. Name a column in features to use it.',
        'Keys and row numbers are stored but not used: ' || knn._quoted_list(keys) || '. Name a column in features to use it.',
        'Codes that are nearly unique to each row are stored but not used: ' || knn._quoted_list(nullif(codes, '{}'))
            || '. Name a column in features to use it.',
        'Text that is nearly unique to each row is stored but not used: '
            || knn._quoted_list(nullif(knn._names(to_jsonb(free_text) - codes), '{}'))
            || '. Name a column in text= (--text) to compare it by meaning, or in features and categorical to match whole values.',
        'Columns whose values have no distance are stored but not used: ' || knn._quoted_list(others)
            || '. Cast one to a number, date, text or vector to use it.'], NULL);
    IF features = '{}' AND NOT description -> 'options' ? 'pending' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = array_to_string(format('Dataset "%s" has no features.', dataset)
                                      || earlier_notes || notes, ' '),
            HINT = CASE WHEN free_text IS NULL THEN 'It needs a column to measure besides the id and the target.'
                        ELSE format('Text needs embedding first: create the dataset with text=%s (--text).', to_jsonb(free_text)) END;
    END IF;
END $$;
