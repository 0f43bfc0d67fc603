-- Settings: their defaults and the values that each takes.

CREATE OR REPLACE FUNCTION knn._default_settings() RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN @default_settings@::jsonb;

CREATE OR REPLACE FUNCTION knn._k_or_default(settings jsonb) RETURNS int LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce((settings ->> 'k')::int, CASE settings ->> 'metric' WHEN 'learned' THEN @learned_k@ ELSE @default_k@ END);

CREATE OR REPLACE FUNCTION knn._default_weights(settings jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE settings ->> 'metric' WHEN 'learned' THEN '"softmax"'::jsonb ELSE '"uniform"' END;

CREATE OR REPLACE FUNCTION knn._setting_choices(setting text) RETURNS text[] LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN knn._names(@setting_choices@::jsonb -> setting);

CREATE OR REPLACE FUNCTION knn._raise_bad_setting(dataset text, what text, value jsonb, wanted text) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RAISE invalid_parameter_value USING
        MESSAGE = format('In dataset "%s", %s cannot be %s.', dataset, what, left(value::text, 80)),
        HINT = format('Give %s.', wanted);
END $$;

CREATE OR REPLACE FUNCTION knn._checked_number(dataset text, what text, value jsonb, least_value numeric) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF jsonb_typeof(value) = 'number' THEN
        IF value::numeric >= least_value AND NOT knn._is_unusable(value::numeric) THEN
            RETURN value;
        END IF;
    END IF;
    RETURN knn._raise_bad_setting(dataset, what, value, format('a number from %s to @max_magnitude@', least_value::float8));
END $$;

CREATE OR REPLACE FUNCTION knn._checked_k(dataset text, value jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    k numeric := CASE jsonb_typeof(value) WHEN 'number' THEN value::numeric END;
BEGIN
    IF k > @max_k@ THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('In dataset "%s", k cannot be %s.', dataset, left(value::text, 80)),
            HINT = 'The limit is @max_k:,@.';
    ELSIF k >= 1 AND k = trunc(k) THEN
        RETURN to_jsonb(k::int);
    END IF;
    RETURN knn._raise_bad_setting(dataset, 'k', value, 'a whole number from 1 to @max_k:,@');
END $$;

CREATE OR REPLACE FUNCTION knn._checked_memory_limit(dataset text, value jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    size text[] := regexp_match(lower(btrim(value #>> '{}')), E'^([0-9]{1,20}(?:\\.[0-9]{1,20})?) ?(?:([kmgt]?)b)?$');
BEGIN
    IF size IS NULL THEN
        RETURN knn._raise_bad_setting(dataset, 'memory_limit', value, 'a number of bytes, or a size such as "500 MB"');
    END IF;
    RETURN to_jsonb(trunc(size[1]::numeric * 1000::numeric ^ coalesce(array_position('{k,m,g,t}', size[2]), 0)));
END $$;

CREATE OR REPLACE FUNCTION knn._checked_class_weight(description jsonb, value jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    dataset text := description ->> 'name';
BEGIN
    IF description ->> 'task' <> 'classification' AND NOT description -> 'options' ? 'pending' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('class_weight is for classification, and dataset "%s" is a %s.', dataset, description ->> 'task'),
            HINT = 'Leave class_weight out.';
    ELSIF jsonb_typeof(value) = 'object' THEN
        SELECT coalesce(jsonb_object_agg(knn._class_name(knn._column_in_role(description, 'target'), label),
                        knn._checked_number(dataset, format('the weight of class "%s"', label), weight, @min_class_weight@)), '{}')
        INTO value FROM jsonb_each(value) given (label, weight);
    ELSIF value <> '"balanced"' THEN
        RETURN knn._raise_bad_setting(dataset, 'class_weight', value, '"balanced", or a mapping from label to weight');
    END IF;
    RETURN value;
END $$;

CREATE OR REPLACE FUNCTION knn._checked_feature_weights(description jsonb, value jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    dataset text := description ->> 'name';
    col jsonb;
    what text;
    weight jsonb;
    axes int;
BEGIN
    IF value = '"learned"' THEN
        RAISE feature_not_supported USING
            MESSAGE = format('SQL alone cannot learn the feature weights of dataset "%s".', dataset),
            HINT = 'Call knn.tune with feature_weights => ''"learned"'', then knn.apply.';
    ELSIF jsonb_typeof(value) <> 'object' THEN
        RETURN knn._raise_bad_setting(dataset, 'feature_weights', value, 'a mapping from feature to weight');
    ELSIF description -> 'options' ? 'pending' THEN
        RETURN value;  -- checked when the first rows bring the features
    END IF;
    PERFORM knn._require_keys(dataset, 'feature', value, knn._names(description -> 'features'));
    FOR col IN SELECT * FROM knn._feature_columns(description) feature WHERE value ? (feature ->> 'name') LOOP
        what := format('the weight of feature "%s"', col ->> 'name');
        weight := value -> (col ->> 'name');
        axes := knn._feature_width(col);
        IF knn._is_round(col) AND jsonb_typeof(weight) = 'array' THEN
            RETURN knn._raise_bad_setting(dataset, what, weight, 'one number');
        ELSIF weight <> value -> (col ->> 'companion_of') THEN
            RETURN knn._raise_bad_setting(dataset, what, weight, format('the same as that of "%s", since they are one feature', col ->> 'companion_of'));
        ELSIF jsonb_typeof(weight) = 'array' AND jsonb_array_length('[]' || weight) <> axes THEN
            RETURN knn._raise_bad_setting(dataset, what, weight, format('one number, or a list of %s', axes));
        END IF;
        PERFORM knn._checked_number(dataset, what, each, 0) FROM jsonb_array_elements('[]' || weight) each;
    END LOOP;
    RETURN value;
END $$;

-- The description with these changes to its settings, checked. A JSON null brings back the default.
-- Weights that are the old metric's default become the new metric's, unless the changes name them.
CREATE OR REPLACE FUNCTION knn._change_settings(description jsonb, changes jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    dataset text := description ->> 'name';
    settings jsonb := description -> 'settings';
    weights_follow boolean := coalesce(changes -> 'weights' = 'null', settings -> 'weights' = knn._default_weights(settings));
    setting text;
    value jsonb;
BEGIN
    PERFORM knn._require_keys(dataset, 'setting', changes, ARRAY(SELECT jsonb_object_keys(knn._default_settings())));
    FOR setting, value IN SELECT * FROM jsonb_each(changes) LOOP
        IF value = 'null' OR (value = '"none"' AND setting IN ('class_weight', 'feature_weights')) THEN
            value := knn._default_settings() -> setting;
        ELSIF setting = 'k' THEN
            value := knn._checked_k(dataset, value);
        ELSIF setting = 'p' THEN
            value := knn._checked_number(dataset, 'p', value, 1);
        ELSIF setting = 'memory_limit' THEN
            value := knn._checked_memory_limit(dataset, value);
        ELSIF setting = 'class_weight' THEN
            value := knn._checked_class_weight(description, value);
        ELSIF setting = 'feature_weights' THEN
            value := knn._checked_feature_weights(description, value);
        ELSE
            PERFORM knn._require_known(dataset, setting, ARRAY[value #>> '{}'], knn._setting_choices(setting));
        END IF;
        settings := settings || jsonb_build_object(setting, value);
    END LOOP;
    IF weights_follow THEN
        settings := settings || jsonb_build_object('weights', knn._default_weights(settings));
    END IF;
    RETURN description || jsonb_build_object('settings', settings);
END $$;

-- Refuses a class weight that would do nothing, since no row has its label. Each look stops at the first row that does.
CREATE OR REPLACE FUNCTION knn._check_weighted_labels(description jsonb, source text) RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    weights jsonb := description #> '{settings,class_weight}';
    target jsonb := knn._column_in_role(description, 'target');
    rows text;
    absent text[];
    labels text[];
BEGIN
    IF jsonb_typeof(weights) <> 'object' OR description ->> 'task' <> 'classification' THEN
        RETURN;
    END IF;
    rows := format('(SELECT knn._class_name(%L, %s) COLLATE "C" AS label FROM %s) r',
                   target, knn._label_sql(target), source);
    EXECUTE format('SELECT array_agg(key) FROM jsonb_object_keys($1) key
                    WHERE NOT EXISTS (SELECT FROM %s WHERE label = key OFFSET 0)', rows) INTO absent USING weights;
    IF absent IS NOT NULL AND description ? 'partition_by' THEN  -- a suggestion would show other partitions' labels
        RAISE invalid_parameter_value USING
            MESSAGE = format('Unknown label in class_weight: "%s" for dataset "%s".', left(absent[1], 100), description ->> 'name'),
            HINT = 'Spell it as the rows do.';
    ELSIF absent IS NOT NULL THEN
        EXECUTE format('SELECT array_agg(DISTINCT label) FROM %s WHERE label IS NOT NULL', rows) INTO labels;
        PERFORM knn._require_known(description ->> 'name', 'label in class_weight:', absent, labels) WHERE labels IS NOT NULL;
    END IF;
END $$;

-- Refuses a k with which every prediction would fail. A dataset that has no row to vote yet takes any.
CREATE OR REPLACE FUNCTION knn._check_k_fits(description jsonb, source text) RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    k int := description #>> '{settings,k}';
    is_search boolean := description ->> 'task' = 'search';
    rows bigint;
BEGIN
    EXECUTE format('SELECT count(*) FROM (SELECT FROM %s r WHERE %s LIMIT $1) found', knn._measurable_rows(knn._without_texts(description), source),
                   CASE WHEN is_search THEN 'true' ELSE knn._has_target(description) END) INTO rows USING coalesce(k, 0);
    IF rows BETWEEN 1 AND k - 1 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('k cannot be %s, since dataset "%s" has only %s rows%s.', k, description ->> 'name', rows,
                             CASE WHEN NOT is_search THEN ' with a target' END),
            HINT = 'Lower k, or add the rows first.';
    END IF;
END $$;

-- The description as one call sees it, with statistics from the rows now if its scaling needs more than the fit has.
CREATE OR REPLACE FUNCTION knn._with_settings(description jsonb, changes jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    changed jsonb := knn._change_settings(description, changes);
    scaling text := changed #>> '{settings,scaling}';
BEGIN
    IF description #>> '{settings,metric}' = 'learned' AND changed #>> '{settings,metric}' = 'learned'
       AND changed #> '{settings,feature_weights}' <> description #> '{settings,feature_weights}' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" has a learned metric, which one call''s feature_weights cannot change.', description ->> 'name'),
            HINT = 'Compare fewer features with features, or give the call another metric.';
    END IF;
    IF changes ? 'class_weight' THEN
        PERFORM knn._check_weighted_labels(changed, knn._table_of(changed));
    END IF;
    IF changes ? 'scaling' AND EXISTS (SELECT FROM jsonb_each(knn._needed_statistics(changed, scaling)) need
                                       WHERE NOT knn._has_statistics(changed #> '{fit,statistics}' -> need.key, need.value)) THEN
        RETURN jsonb_set(changed, '{fit,statistics}', knn._summarise(changed, scaling));
    END IF;
    RETURN changed;
END $$;
