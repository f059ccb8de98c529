# Every section, with defaults spelt out and other spellings, as people write them.
version: 1
x-reader: &reader {privileges: [READ], tableName: Orders}

services:
  - {serviceName: MODBUS, enabled: false}
  - {serviceName: rest}
roles:
  - roleName: Staff
    roleDescription: Früh- und Spätschicht
    privileges: [*reader, {<<: *reader, privileges: [insert], effect: deny}]
accounts:
  - username: Panel
    password: !env PANEL_PASSWORD
    roleNames: [staff]
    disableDatetime: 2099-01-01T01:00:00+01:00
    privileges: [{privileges: [insert, read], topicFilter: plant/#}]
  - {username: anonymous}
codePackages:
  - codeName: label
    comment: The first version
    code: |
      const unit = "rpm";
      record.label = `${unit} costs $$5, says !env HOME`;
connections:
  - streamingConnectionName: shop
    sourceType: sqlite
    sourceDatabaseName: !env SHOP_FILE
    streamParallelism: 1
streams:
  - streamingConnectionName: shop
    sourceTableName: ORDERS
    topic: "{connection}/{table}"
    includeExistingRecords: true
    triggers: [Delete, insert, update]
    maskedFields: [{fieldName: note, value: hidden}]
  - {streamingConnectionName: shop, sourceTableName: orders, localTableName: later, topic: later, paused: true}
tables:
  - tableName: orders
    retentionPeriod: 7
    transformSteps:
      - transformStepMethod: jsonToTableFields
        mapOfPropertiesToFields: [{recordPath: source_payload.operation, fieldName: kind, type: varchar}]
  - tableName: kiln
    retentionUnit: DAY
    fields:
      - {name: rpm, type: INTEGER, length: 4}
      - {name: seal, type: varbinary, length: 4, defaultValue: ffEE}
    transformSteps:
      - {transformStepMethod: javascript, codeName: label, outputFields: [label]}
      - transformStepMethod: jsonToDifferentTableFields
        targetTableName: Zones
        mapOfPropertiesToFields: [{recordPath: source_payload.heat, fieldName: heat}]
  - {tableName: zones, fields: [{name: heat, type: double}]}
historian:
  defaultLocation: acme/ulm
  retentionPeriod: 2
  retentionUnit: year
  enforce: true
brokerConnections:
  - brokerConnectionName: cloud
    brokerHostname: 127.0.0.1
    brokerPort: 1883
    brokerUserName: site
    brokerUserPassword: !env BROKER_PASSWORD
    enabled: false
topics:
  - topic: plant/kiln
    tableName: KILN
    mqttPayloadType: JSON
    forwardToExternalBrokers: [{brokerConnectionName: cloud, topicPrefix: site7/, forwardQos: 0, startFrom: head}]
  - topic: sensors/#
  - {topic: shop/orders, maxDeliveryRatePerSecond: 50}
dataContracts:
  - contractName: _action
    tableName: actions
    jsonSchema: {type: object, required: [id]}
    earlierVersions: [{topicFilters: [oven/+]}, {tags: {oven.heat: timeseries-number}}]
contractBridges: {mergePoint: 4, contractNames: [_action]}
inputs:
  - inputName: press
    serviceName: Modbus
    tableName: press
    location: ./hall
    settings:
      modbusServer: 127.0.0.1
      dataCollectionIntervalMilliseconds: 500
      propertyMapList: [{propertyPath: force, modbusDataAddress: 1, modbusDataType: INT16SIGNED}]
    enabled: false
  - inputName: stock
    serviceName: sql
    tableName: stock
    enabled: false
    settings:
      sourceUrl: !env postgresql://reader:${STOCK_PASSWORD}@127.0.0.1/stock?sslmode=require
      sourceTableName: stock
      risingColumnName: id
outputs:
  - outputName: hook
    serviceName: rest
    tableName: kiln
    paused: true
    settings:
      url: !env HOOK_URL
      bearerToken: !env HOOK_TOKEN
      headers: [!env "X-Key: ${HOOK_KEY}"]
  - {outputName: copy, serviceName: replica, tableNames: [Orders], paused: true, settings: {targetUrl: !env COPY_URL}}
  - {outputName: fan, serviceName: routing, tableName: press, settings: {topic: plant/press}}
  - {outputName: uns, serviceName: historian, tableName: later, settings: {columns: [note]}}
  - outputName: flat
    serviceName: jsonToDifferentTableFields
    tableName: press
    settings:
      targetTableName: forces
      mapOfPropertiesToFields: [{recordPath: source_payload.force, fieldName: force}]
flows:
  - flowName: stars
    running: true
    dfs: |
      % ${HOME} is only text here, and so are the stars.
      |table_read().table('kiln')
      |set().fields('mask').field_values(<<<********>>>)
  - flowName: relay
    dfs: !env |
      def level = 1
      % It costs $$5.
      |mqtt_subscribe().host('127.0.0.1').topic('a').user('relay').pass('${RELAY_PASSWORD}')
    variables: {level: 2}
flowTemplates:
  - templateName: relay
    dfs: !env "|mqtt_subscribe().host('127.0.0.1').topic('a').user('relay').pass('${RELAY_PASSWORD}')"
