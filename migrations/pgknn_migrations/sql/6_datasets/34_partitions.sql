-- The column that a dataset is partitioned by.

-- Raises unless that column, if there is one, has no other role and holds values that can be compared exactly.
CREATE OR REPLACE FUNCTION knn._check_partition_column(description jsonb) RETURNS void LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    dataset text := description ->> 'name';
    col jsonb := knn._column_in_role(description, 'partition_by');
BEGIN
    PERFORM knn._require_known(dataset, 'partition column', array_remove(ARRAY[description ->> 'partition_by'], NULL),
                               knn._column_names(description -> 'columns'));
    IF knn._role_of(description, col) IN ('id', 'target') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Column "%s" is the %s of dataset "%s", so the rows cannot be partitioned by it.', col ->> 'name',
                             knn._role_of(description, col), dataset),
            HINT = 'Give partition_by a column that groups the rows, such as their tenant.';
    ELSIF col ->> 'type' NOT IN ('integer', 'text', 'date', 'boolean') OR col ->> 'kind' = 'other' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" cannot be partitioned by "%s", which holds %s values.', dataset, col ->> 'name', col ->> 'sql_type'),
            HINT = 'A partition column holds integers, text, uuids, an enum, dates or booleans.';
    END IF;
END $$;

-- Gives a table that pgknn owns a b-tree on the partition column, unless it has it already.
CREATE OR REPLACE FUNCTION knn._index_partitions(ds knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    index text := knn._internal_name('partitions', ds.uuid);
BEGIN
    IF ds.owns_table AND ds.description ? 'partition_by' AND knn._in_schema_of(ds.relation, index) IS NULL THEN
        EXECUTE format('CREATE INDEX %I ON %s (%I)', index, ds.relation, knn._column_in_role(ds.description, 'partition_by') ->> 'stored');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION knn._unindex_partitions(ds knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    index regclass := knn._in_schema_of(ds.relation, knn._internal_name('partitions', ds.uuid));
BEGIN
    IF index IS NOT NULL THEN
        EXECUTE format('DROP INDEX %s', index);
    END IF;
END $$;
